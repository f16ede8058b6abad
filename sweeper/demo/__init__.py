"""Builds a sample platform with its app, and lets the real worker loose on it."""
