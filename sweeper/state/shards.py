"""A shard: the part of a job's units that one lease covers."""

import hashlib
from typing import NamedTuple


class Shard(NamedTuple):
    number: int = 0
    of: int = 1

    def owns(self, unit: str) -> bool:
        """By a hash that is the same in every process and release."""
        if self.of == 1:
            return True
        digest = hashlib.sha256(unit.encode(errors="replace")).digest()
        return int.from_bytes(digest[:8]) % self.of == self.number

    def overlaps(self, other: "Shard") -> bool:
        return self.of != other.of or self.number == other.number

    def key(self, job: str) -> dict[str, str | int]:
        return {"job": job, "shards": self.of, "shard": self.number}

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"
