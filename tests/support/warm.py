"""What the fork server does once, so that none of its children has to."""

import functools
import gc
import pkgutil
from importlib import import_module

import typer.main

import sweeper
import sweeper_jobs
from sweeper.cli import app

LIBRARIES = [
    "alembic.command",
    "alembic.config",
    "httpcore",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
]
# The first two run when they are imported. Arrow starts threads, which a fork would not have.
LEFT_OUT = (".__main__", ".migrations.env", ".parquet")

for package in (sweeper, sweeper_jobs):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(LEFT_OUT):
            import_module(module.name)
for name in (*LIBRARIES, "tests.support.crash"):
    import_module(name)

typer.main.get_command = functools.cache(typer.main.get_command)
typer.main.get_command(app)
gc.freeze()
