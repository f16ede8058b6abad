"""The dashboards and alerts, as code. `python -m grafana.build` writes their files."""
