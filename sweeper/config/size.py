"""Amounts of bytes as people write them: `500MB`, `1.5 GiB`, `4096`."""

import re
from decimal import Decimal
from typing import Self

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)\s*([a-z]*)")


class Size(int):
    """A number of bytes."""

    @classmethod
    def parse(cls, text: object) -> Self:
        found = _SIZE.fullmatch(str(text).strip().lower())
        if not found or found[2] not in _BYTES or ("." in found[1] and _BYTES[found[2]] == 1):
            raise ValueError(
                f'{text!r} is not a size; write "500MB", "1.5 GiB" or a whole number of bytes'
            )
        return cls(Decimal(found[1]) * _BYTES[found[2]])

    def __str__(self) -> str:
        """Rounded, for a message."""
        for unit in ("TiB", "GiB", "MiB", "KiB"):
            if self >= (size := _BYTES[unit.lower()]):
                return f"{self / size:.1f}".removesuffix(".0") + unit
        return f"{self:d}B"
