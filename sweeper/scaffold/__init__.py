"""`sweeper init`: a first config, made of the jobs that the kinds suggest for a database."""

from sweeper.scaffold.suggestion import Suggestion

__all__ = ["Suggestion"]
