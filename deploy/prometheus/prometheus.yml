# The host names are those of deploy/compose.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules and the dashboard read classic buckets. If you turn native
  # histograms on, set always_scrape_classic_histograms too.
  - job_name: tpsproxy
    static_configs:
      - targets: ["tpsproxy:8091"]
    # With TPSPROXY_ADMIN_TOKEN:
    # authorization:
    #   credentials_file: /etc/prometheus/tpsproxy.token

  # The engine's own metrics, for the dashboard's last row. Optional.
  - job_name: engine
    file_sd_configs:
      - files: ["engine*.yml"]
