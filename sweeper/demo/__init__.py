"""Builds a sample platform with its apps, and runs the real worker on it."""
