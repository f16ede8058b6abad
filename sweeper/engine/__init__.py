"""The one way through: a request is claimed, held or run, and recorded."""
