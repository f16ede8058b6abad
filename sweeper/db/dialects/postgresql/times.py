"""Compares times in PostgreSQL, whatever type their column has."""

from datetime import datetime

import sqlalchemy as sa

from sweeper.db import zones
from sweeper.db.sql import Condition, Expression, bind
from sweeper.db.time_formats import LAST, SCALES, SECOND, Scale
from sweeper.db.times import FIRST_DAY, GO_TEXT, NUMBER, ZONED, ZONELESS, TimeColumn, safely_after


class PostgresTimeColumn(TimeColumn):
    """Its instants are of the type `timestamptz`."""

    @property
    def instant(self) -> Expression:
        if self.column.family in ("timestamptz", "timestamp", "date"):
            known = self.stored >= bind(FIRST_DAY)
            zoned = self.column.family == "timestamptz"
            return sa.case((known, self.stored if zoned else self._in_zone(self.stored)))
        return self._parsed(sa.cast(self.stored, sa.Text))

    @property
    def unreadable(self) -> Condition:
        return self.instant.is_(None)

    def _before(self, cutoff: datetime, if_readable: bool) -> Condition:
        exact = self.instant < bind(cutoff.isoformat())
        if self.column.family == "timestamptz":
            return sa.and_(self.stored >= bind(FIRST_DAY), self.stored < bind(cutoff.isoformat()))
        if self.column.family in ("timestamp", "date"):
            return sa.and_(self.stored < bind(safely_after(cutoff)), exact)
        if self.column.family in ("integer", "number") and self.time_format:
            return sa.and_(self.stored <= bind(self._number_after(cutoff)), exact)
        return exact

    def _failing_without_zone(
        self, before: Condition, cutoff: datetime, message: Expression
    ) -> Condition:
        if self.column.family in ("timestamptz", "integer", "number"):
            return before
        zoneless = sa.cast(self.stored, sa.Text).op("~", is_comparison=True)(f"^{ZONELESS}$")
        fail = sa.cast(message, sa.Boolean)  # its error quotes the text
        return sa.case((zoneless, fail), else_=before)

    def _in_zone(self, local: Expression) -> Expression:
        return sa.func.timezone(
            sa.literal(zones.sql_name(self.zone)), sa.cast(local, sa.TIMESTAMP())
        )

    def _parsed(self, text: Expression) -> Expression:
        # PostgreSQL would round the digits past the microsecond, where Python drops them.
        cut = sa.func.regexp_replace(text, r"(\.[0-9]{6})[0-9]+", r"\1")
        without_name = sa.func.regexp_replace(cut, "( [+-][0-9]{4}) .*", r"\1")
        forms: list[tuple[Expression, Expression]] = [
            (text.op("~")(f"^{ZONED}$"), sa.cast(cut, sa.TIMESTAMP(timezone=True))),
            (text.op("~")(f"^{ZONELESS}$"), self._in_zone(cut)),
        ]
        if self.time_format:
            forms.append(
                (text.op("~")(f"^{NUMBER}$"), _from_number(text, SCALES[self.time_format]))
            )
        forms.append((text.op("~")(f"^{GO_TEXT}$"), sa.cast(without_name, sa.TIMESTAMP(True))))
        return sa.case(*forms)


def _from_number(text: Expression, scale: Scale) -> Expression:
    """Whole seconds apart from the rest, since a float has too few digits for both."""
    units = sa.cast(text, sa.Numeric) * bind(scale.unit.numerator)
    count: Expression = sa.func.div(units, bind(scale.unit.denominator))
    if scale.step > 1:
        steps = sa.func.div(count.op("+")(bind(scale.step // 2)), bind(scale.step))
        count = steps.op("*")(bind(scale.step))
    count = count.op("+")(bind(scale.origin)).self_group()
    seconds = sa.func.to_timestamp(sa.func.div(count, bind(SECOND)))
    rest = sa.func.mod(count, bind(SECOND)).op("*")(sa.literal_column("interval '1 microsecond'"))
    plausible = sa.and_(count >= bind(scale.first), count < bind(LAST))
    return sa.case((plausible, seconds.op("+")(rest.self_group())))
