# For Compose, where a service's name resolves to all its replicas.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stepwell
    dns_sd_configs:
      - {names: [scheduler], type: A, port: 9461}
      - {names: [state], type: A, port: 9462}
      - {names: [toolgateway], type: A, port: 9463}
      - {names: [observer], type: A, port: 9464}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}
