global:
  scrape_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: lungfusion
    authorization:
      credentials_file: lungfusion.token
    static_configs:
      - targets: ["127.0.0.1:5001"]
