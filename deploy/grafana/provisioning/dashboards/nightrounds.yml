apiVersion: 1
providers:
  - {name: nightrounds, folder: Nightrounds, type: file, options: {path: /etc/grafana/dashboards}}
