"""Runs passes: decides which is due, keeps its lease, stops it, and records it."""
