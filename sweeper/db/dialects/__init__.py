"""The databases that Sweeper can work on.

To add one, put a module here that subclasses `Dialect` and names an instance `DIALECT`, and list
its URL schemes in `sweeper.config.backends`. Every such module is imported when any dialect is
first needed, so it must import its driver only when it connects.
"""

import pkgutil
from functools import cache
from importlib import import_module

import sqlalchemy as sa

from sweeper.db.dialects.base import Dialect as Dialect


@cache
def by_name() -> dict[str, Dialect]:
    """Every dialect, by its name."""
    modules = [import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    dialects: list[Dialect] = [module.DIALECT for module in modules if hasattr(module, "DIALECT")]
    return {dialect.name: dialect for dialect in dialects}


def named(name: str) -> Dialect:
    """The dialect that a URL, a table or an archive names."""
    return by_name()[name]


def of(connection: sa.Connection) -> Dialect:
    """The dialect of an open connection."""
    return named(connection.dialect.name)
