"""Removing a scope's storage."""
