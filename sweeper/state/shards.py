"""A shard: the part of a job's units that one lease covers."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple


class Shard(NamedTuple):
    """Part `number`, from 0, `of` a job's units."""

    number: int = 0
    of: int = 1

    @classmethod
    def every(cls, of: int) -> list["Shard"]:
        return [cls(number, of) for number in range(of)]

    def owns(self, unit: str) -> bool:
        return self.of == 1 or _stable_hash(unit) % self.of == self.number

    def home(self, job: str, workers: Sequence[str]) -> str:
        """The worker that should run it. Round robin, from a different start for each job."""
        return sorted(workers)[(_stable_hash(job) + self.number) % len(workers)]

    def overlaps(self, other: "Shard") -> bool:
        return self.of != other.of or self.number == other.number

    def key(self, job: str) -> dict[str, str | int]:
        return {"job": job, "shards": self.of, "shard": self.number}

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


def _stable_hash(text: str) -> int:
    """The same in every process and release."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])
