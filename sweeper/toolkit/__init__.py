"""The mechanisms that kinds share."""
