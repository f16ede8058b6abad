"""Sinks: where events and archives go."""
