"""What the fork server does once, so that none of its children has to."""

import functools
import gc
import pkgutil
from importlib import import_module

import typer.main

from sweeper.cli import app
from sweeper_jobs import __path__ as jobs

for name in [
    *("alembic.command", "alembic.config", "httpcore", "psycopg", "sqlalchemy.dialects.postgresql"),
    *(
        "sqlalchemy.dialects.sqlite",
        "sweeper.cli.views",
        "sweeper.db.dialects.postgresql.driver",
        "sweeper.db.dialects.sqlite",
    ),
    *("sweeper.server.app", "sweeper.server.listener", "sweeper.worker.worker"),
    *(job.name for job in pkgutil.iter_modules(jobs, "sweeper_jobs.")),
    "tests.support.crash",
]:
    import_module(name)

typer.main.get_command = functools.cache(typer.main.get_command)
typer.main.get_command(app)
gc.freeze()
