"""Logs and metrics, which listen for the end of a run, and the sending of notifications."""
