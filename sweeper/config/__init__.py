"""The config file: its syntax, its settings, and what to say about its mistakes."""
