"""What the fork server does once, so that none of its children has to."""

import functools
import gc
import tempfile
from contextlib import chdir

import typer.main

import tests.support.crash  # noqa: F401
from sweeper.kind import installed_kinds
from tests.support import smoke
from tests.support.modules import import_everything
from tests.support.process import invoke


def run_a_pass():
    """A first pass costs four times a later one, as it compiles statements and builds types."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec(smoke.SET_UP, {})
        invoke(*smoke.ARGUMENTS)
    installed_kinds.cache_clear()  # a child may have another PYTHONPATH


import_everything()
typer.main.get_command = functools.cache(typer.main.get_command)
run_a_pass()
gc.freeze()
