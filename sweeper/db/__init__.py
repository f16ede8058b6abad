"""Databases: connections, the differences between dialects, tables as found, and their times."""
