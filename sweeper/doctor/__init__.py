"""Checks a config against what it names, and changes nothing."""
