"""Describes an index, for those that are built outside a transaction."""

from typing import NamedTuple


class Index(NamedTuple):
    """An index, as the catalog has it now."""

    id: int
    name: str
    qualified: str  # its name as SQL
    definition: str  # a CREATE INDEX statement
    is_valid: bool  # if not, a concurrent build or drop of it never finished
