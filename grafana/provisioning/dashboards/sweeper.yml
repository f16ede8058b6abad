apiVersion: 1
providers:
  - name: sweeper
    folder: Sweeper
    type: file
    options:
      path: /var/lib/grafana/dashboards
