"""Each stored state migrates to the declared tables, and the release that wrote it can go on."""

from pathlib import Path

import sqlalchemy as sa

from sweeper.state import migrations, tables
from tests.engine import toy

pytestmark = toy.BOTH_STATES

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = {
    "sqlite": [FIXTURES / "released/state-sqlite.sql", *sorted(FIXTURES.glob("state-*/state.sql"))],
    "postgresql": [FIXTURES / "released/state-postgresql.sql"],
}


def columns(connection):
    """Each column's type, whether an INSERT must fill it, and its place in the primary key."""
    inspector, found = sa.inspect(connection), {}
    for table in inspector.get_table_names():
        key = inspector.get_pk_constraint(table)["constrained_columns"]
        for column in inspector.get_columns(table):
            name, required = column["name"], not column["nullable"] and column["default"] is None
            place = key.index(name) if name in key else None
            found[table, name] = repr(column["type"]), required, place
    return found


def indexes(connection):
    """Their definitions, from the catalog, since SQLAlchemy skips SQLite's on expressions."""
    query = {
        "sqlite": "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL",
        "postgresql": "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'",
    }
    return dict(connection.exec_driver_sql(query[connection.dialect.name]).all())


def breaches(before, after):
    """Columns that went or changed, and new ones that an old INSERT would have to fill."""
    old_tables = {table for table, _ in before}
    changed = {key for key in before if after.get(key) != before[key]}
    added = after.keys() - before.keys()
    return changed | {key for key in added if key[0] in old_tables and after[key][1]}


def load(connection, dump):
    """Replace the state with a dump of one."""
    tables.metadata.drop_all(connection)
    driver = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        driver.executescript(dump.read_text())
    else:
        driver.execute(dump.read_text())


def test_every_stored_state_migrates_to_the_declared_tables_by_only_adding(platform):
    with platform.state.engine.begin() as connection:
        migrations.upgrade(connection)
        declared = columns(connection), indexes(connection)
        for dump in STORED[connection.dialect.name]:
            load(connection, dump)
            before = columns(connection)

            migrations.upgrade(connection)

            assert breaches(before, declared[0]) == set(), dump
            assert (columns(connection), indexes(connection)) == declared, dump
            assert migrations.revision(connection) == migrations.HEAD


@toy.ONE_STATE
def test_the_newest_version_has_a_stored_state():
    """Without one, a later change that did not raise `HEAD` would go unnoticed."""
    assert STORED["sqlite"][-1].parent.name == f"state-{migrations.HEAD}"


def test_missing_tables_columns_and_indexes_are_added(platform):
    with platform.state.engine.begin() as connection:
        migrations.upgrade(connection)
        declared = columns(connection), indexes(connection)
        connection.exec_driver_sql("DROP TABLE sweeper_answers")
        connection.exec_driver_sql('ALTER TABLE sweeper_approvals DROP COLUMN "default"')
        connection.exec_driver_sql("DROP INDEX sweeper_runs_by_key")
        connection.exec_driver_sql("UPDATE sweeper_version SET version_num = '0006'")

        migrations.upgrade(connection)

        assert (columns(connection), indexes(connection)) == declared


def test_a_new_state_does_not_take_over_a_table_of_the_users(platform, app):
    toy.add(platform, app)
    platform.state.execute("CREATE TABLE sweeper_jobs (id integer)")

    assert platform.sweeper("run", "toy").code == 1
    assert sa.inspect(platform.state.engine).get_table_names() == ["sweeper_jobs"]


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


def test_processes_that_start_together_migrate_safely(platform, app):
    for name in "xyz":
        toy.add(platform, app, name, units="")

    results = [p.result() for p in [platform.spawn("run", name, env=toy.ENV) for name in "xyz"]]

    assert [result.code for result in results] == [0, 0, 0], results
    assert platform.state.execute("SELECT * FROM sweeper_version") == [(migrations.HEAD,)]


def test_a_state_from_a_later_release_is_used_as_it_is(platform, app, state):
    toy.add(platform, app)
    platform.state.execute("UPDATE sweeper_version SET version_num = '9999'")

    assert platform.run("toy").outcome == "ok"
    assert platform.state.execute("SELECT * FROM sweeper_version") == [("9999",)]


def test_status_never_creates_a_state(platform):
    assert platform.sweeper("status").code == 2
    assert sa.inspect(platform.state.engine).get_table_names() == []
