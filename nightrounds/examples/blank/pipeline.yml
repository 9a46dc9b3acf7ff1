name: blank
timezone: UTC
# notify: [data-team@example.org]
