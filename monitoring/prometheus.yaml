# Scrapes one gateway on the default ports. The rules rely on job names that start with `ragweir-`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: ragweir-envoy
    metrics_path: /stats/prometheus
    static_configs: [{ targets: ["127.0.0.1:9901"] }]
  # If the bridge has RAGWEIR_ADMIN_TOKEN, the series that name tenants need it:
  # authorization: { credentials_file: FILE }
  - job_name: ragweir-bridge
    static_configs: [{ targets: ["127.0.0.1:9701"] }]
  # `ragweir feed --metrics 127.0.0.1:9702`. Leave this job out if you run no feed.
  - job_name: ragweir-feed
    static_configs: [{ targets: ["127.0.0.1:9702"] }]
