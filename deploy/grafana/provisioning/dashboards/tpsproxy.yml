apiVersion: 1
providers:
  - name: tpsproxy
    type: file
    options:
      path: /etc/grafana/dashboards
