"""Imports all that the sweeper would import only when it first needs it."""

import pkgutil
from importlib import import_module

LIBRARIES = [
    "httpcore",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
]
# The first two run when they are imported. Arrow starts threads, which a fork would not have.
LEFT_OUT = (".__main__", ".migrations.env", ".parquet")


def import_everything():
    for name in LIBRARIES:
        import_module(name)
    for package in ("sweeper", "sweeper_jobs"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not module.name.endswith(LEFT_OUT):
                import_module(module.name)
