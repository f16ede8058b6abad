"""Holds: the reasons for which a job must wait."""
