"""Refuses tables whose deleted rows an archive could not put back."""

from sweeper import Database, SweeperError, relations

from .family import Family


def require_restorable(database: Database, family: Family) -> None:
    for table in family.members:
        for heir in relations.wider_heirs(database, table.shape):
            raise SweeperError(
                f"{heir} inherits from {table}, whose archive would lack its columns"
            )
