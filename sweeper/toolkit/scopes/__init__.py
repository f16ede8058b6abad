"""Destroys scopes: marks each in the directory, and removes its storage."""
