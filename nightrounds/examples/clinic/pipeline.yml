name: clinic
timezone: UTC
notify: [data-team@example.org]
