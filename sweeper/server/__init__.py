"""The worker's HTTP server: probes, metrics, the API and webhooks."""
