"""The sweeper's own database. One module a concept; each function works in the caller's `Tx`."""
