# For a Prometheus on the controller, with `metrics: {}` in cluster.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sparkctl
    static_configs:
      - targets: ["127.0.0.1:9477"]
