apiVersion: 1
providers:
  - name: mahalo
    type: file
    options:
      path: /etc/grafana/dashboards
