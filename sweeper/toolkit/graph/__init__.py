"""A table with the rows that depend on it."""
