# For processes at known addresses. Prometheus reads targets.json again whenever it changes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stepwell
    file_sd_configs:
      - files: [targets.json]
