"""The previous release must be able to use the state after each migration."""

from pathlib import Path

import sqlalchemy as sa

from sweeper.state import migrations
from tests.engine import toy

pytestmark = toy.BOTH_STATES
REVISIONS = sorted(p.name[:4] for p in Path(migrations.__file__).parent.glob("versions/[0-9]*.py"))


def columns(connection):
    found = sa.inspect(connection)
    return {
        (table, column["name"]): (
            str(column["type"]),
            not column["nullable"] and column["default"] is None,
            column["name"] in found.get_pk_constraint(table)["constrained_columns"],
        )
        for table in found.get_table_names()
        for column in found.get_columns(table)
    }


def breaches(before, after):
    """Columns that went or changed, and new ones that an old INSERT would have to fill."""
    tables = {table for table, _ in before}
    changed = {key for key in before if after.get(key) != before[key]}
    return changed | {k for k in after.keys() - before.keys() if k[0] in tables and after[k][1]}


def test_every_migration_only_adds(platform):
    assert REVISIONS[-1] == migrations.HEAD
    for revision in REVISIONS:
        with platform.state.engine.begin() as connection:
            before = columns(connection)
            migrations.upgrade(connection, revision)

            assert migrations.revision(connection) == revision
            assert breaches(before, columns(connection)) == set(), revision


def test_the_check_tells_what_adds_from_what_breaks(platform):
    breaks = {
        "ALTER TABLE t ADD fine text": False,
        "ALTER TABLE t ADD filled integer NOT NULL DEFAULT 0": False,
        "CREATE TABLE u (id integer NOT NULL)": False,
        "ALTER TABLE t ADD needed integer NOT NULL": True,
        "ALTER TABLE t RENAME COLUMN a TO b": True,
        "ALTER TABLE t DROP COLUMN b": True,
        "ALTER TABLE t RENAME TO v": True,
        "DROP TABLE v": True,
    }
    with platform.state.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE t (id integer, a text)")
        for statement, expected in breaks.items():
            before = columns(connection)
            connection.exec_driver_sql(statement)
            assert bool(breaches(before, columns(connection))) == expected, statement
