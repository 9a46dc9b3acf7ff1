global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: nightrounds
    dns_sd_configs:
      - {names: [services], type: A, port: 8760, refresh_interval: 15s}

  - job_name: rabbitmq
    metrics_path: /metrics/per-object # /metrics does not say which queue
    static_configs:
      - targets: ["rabbitmq:15692"]
    metric_relabel_configs:
      # Channels and connections come and go, and each would leave series behind.
      - source_labels: [__name__, queue]
        regex: rabbitmq_queue_(messages|messages_ready|messages_unacked|consumers);nightrounds\..+
        action: keep
