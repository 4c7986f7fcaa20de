apiVersion: 1

providers:
  - name: Stepwell
    folder: Stepwell
    type: file
    options:
      path: /etc/grafana/dashboards
