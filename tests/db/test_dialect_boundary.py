"""Only `sweeper/db/dialects` and the list of URL schemes know which databases there are."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sweeper.config.backends import BY_SCHEME
from sweeper.db import dialects

ROOT = Path(__file__).parents[2]
# The demo plays the user's application, which has a SQLite database. A restore keeps its own
# temporary file in SQLite, whichever database the user has.
EXEMPT = (
    "sweeper/db/dialects/",
    "sweeper/config/backends.py",
    "sweeper/config/libpq.py",
    "sweeper/demo/",
    "jobs/retention/seen.py",
)
MODULES = re.compile(
    r"sqlite3|psycopg|sqlalchemy\.dialects|sweeper\.db\.dialects\.(sqlite|postgresql)"
)
SQL = re.compile(
    r"\b(pg_[a-z]\w+|pragma_\w+|PRAGMA|sqlite_\w+|sqlstate|xmin|ctid|tableoid|to_reg\w+)\b"
)
# The name under which `side_effects.counted` reports large objects, and a product in a message.
ALLOWED = {"pg_largeobject_metadata", "pg_partman"}


def leaks(source):
    """The modules, dialect names and dialect SQL that the code uses. Docstrings do not count."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    found = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found += filter(MODULES.match, [prefix + alias.name for alias in node.names])
        elif isinstance(node, ast.Attribute):
            found += SQL.findall(node.attr)
        elif isinstance(node, ast.Constant) and node not in docstrings:
            text = str(node.value)
            if text.lower() in BY_SCHEME or MODULES.match(text):
                found.append(text)
            found += SQL.findall(text)
    return set(found) - ALLOWED


def test_no_other_code_names_a_dialect_its_driver_or_its_sql():
    paths = [*ROOT.glob("sweeper/**/*.py"), *ROOT.glob("jobs/**/*.py")]
    sources = {str(path.relative_to(ROOT)): path.read_text() for path in paths}

    found = {name: leaks(text) for name, text in sources.items() if not name.startswith(EXEMPT)}

    assert len(found) > 100
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import sqlite3",
        "from psycopg.errors import Error",
        "from sqlalchemy.dialects import postgresql",
        "from sweeper.db.dialects import sqlite",
        "import_module(f'sqlalchemy.dialects.{name}')",
        "if table.info.dialect == 'sqlite': pass",
        "error.sqlstate",
        "run('SELECT * FROM pg_class')",
    ],
)
def test_each_way_of_asking_is_caught(source):
    assert leaks(source)


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_new_file_and_its_schemes_add_a_dialect_and_finding_it_imports_no_driver(tmp_path):
    (tmp_path / "third.py").write_text(
        "from sweeper.config.backends import BY_SCHEME\n"
        "from sweeper.db.dialects.postgresql import Postgres\n"
        "class Third(Postgres): backend = BY_SCHEME['alias']\n"
        "DIALECT = Third()\n"
    )
    code = """
import pathlib, sys
from sweeper import DatabaseUrl
from sweeper.config.backends import BY_SCHEME, Backend
from sweeper.db import dialects
parse = lambda rest: ("third://" + rest.replace(":secret", ""), "secret")
BY_SCHEME["third"] = BY_SCHEME["alias"] = Backend("third", "Third", has_schemas=True, parse=parse)
dialects.__path__.append(sys.argv[1])
url = DatabaseUrl.parse("alias://app:secret@db/shop", pathlib.Path())
print(url, type(dialects.named(url.dialect)).__name__, "psycopg" in sys.modules)
"""

    assert python(code, tmp_path) == ["third://app@db/shop", "Third", "False"]


def test_the_interface_has_no_default_but_what_follows_from_other_answers():
    public = {name for name in dir(dialects.Dialect) if not name.startswith("_")}

    derived = {"name", "title", "is_file", "insert_if_absent", "upsert"}
    assert public - dialects.Dialect.__abstractmethods__ == derived


def test_every_backend_has_a_dialect_that_agrees_with_it():
    assert {dialect.backend for dialect in dialects.by_name().values()} == {*BY_SCHEME.values()}
    for dialect in dialects.by_name().values():
        assert dialect.backend.has_schemas == (dialect.schemas is not None)
        assert dialect.backend.is_file == bool(dialect.file_suffixes)
