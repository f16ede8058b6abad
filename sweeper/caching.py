"""A property that is computed once."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """As functools' own, with a lock for each instance.

    Python 3.11 has one for the whole class, so a store that hangs would hold up every other.
    Later versions have none, so threads would each compute a value of their own.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        name, known = self._compute.__name__, vars(instance)
        with known.setdefault(f"{name} lock", threading.Lock()):
            if name not in known:
                known[name] = self._compute(instance)
        value: T = known[name]
        return value
