from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from sweeper.state import migrations, tables
from tests.engine import toy

pytestmark = toy.BOTH_STATES


def test_the_migrated_schema_equals_the_declared_one(state):
    with state.read() as tx:
        options = {"version_table": migrations.VERSION_TABLE}
        context = MigrationContext.configure(tx.connection, opts=options)

        assert compare_metadata(context, tables.metadata) == []
        for name, table in tables.metadata.tables.items():  # Alembic does not compare keys
            key = inspect(tx.connection).get_pk_constraint(name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]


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


def test_looking_never_creates_a_state(platform):
    assert platform.sweeper("status").code == 2
    assert inspect(platform.state.engine).get_table_names() == []
