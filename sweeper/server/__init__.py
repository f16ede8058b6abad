"""The HTTP door: probes, metrics, the API and webhooks."""
