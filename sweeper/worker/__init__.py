"""The long-running process: its timer, its heartbeat and its housekeeping."""
