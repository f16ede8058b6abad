"""The batches of a store's old rows, in the table's order or in that of their references."""

from sweeper import Key, Pass, RowBatches

from .removal import Removal
from .survey import Survey


class OldRows(RowBatches):
    """A survey's candidates. Their `Removal` itself sets apart a row that the database refuses."""

    def __init__(self, sweep: Pass, survey: Survey, remove: Removal) -> None:
        rows, deleter = survey.candidates, survey.deleter
        super().__init__(sweep, rows, remove, narrow=survey.narrow, isolated=(), deleter=deleter)


class InOrder(OldRows):
    """The rows that other old rows refer to, each after those that do."""

    def __init__(self, sweep: Pass, survey: Survey, remove: Removal) -> None:
        super().__init__(sweep, survey, remove)
        self._groups = survey.chains.groups if survey.chains else []

    def page(self, after: Key | None, size: int) -> tuple[list[Key], Key | None]:
        keys: list[Key] = []
        (position,) = after or (0,)
        while position < len(self._groups) and len(keys) < size:
            keys += self._groups[position]
            position += 1
        return keys, (position,) if position < len(self._groups) else None
