"""Logs and metrics. Both are listeners on one event."""
