"""What every dialect must do. Each test runs on each of them, against a real database."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from sweeper.config.fleet import TableSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.db import dialects, large_objects, lexer, relations, rights, side_effects, sql
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.dialects.row_operations import NewRows
from sweeper.db.table import Table
from sweeper.errors import Locked, Rejected, SweeperError, Transient
from sweeper.retry import Retry
from tests.support.process import wait_until

PARENT = "CREATE TABLE parent (id int PRIMARY KEY, note text)"
CHILD = "CREATE TABLE child (id int PRIMARY KEY, parent_id int REFERENCES parent {})"
# What the tests' own SQL must spell differently.
BLOB = {"sqlite": "blob", "postgresql": "bytea"}
TRIGGER = {
    "sqlite": ["CREATE TRIGGER fired AFTER DELETE ON parent BEGIN {}; END"],
    "postgresql": [
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {}; RETURN OLD; END$$",
        "CREATE TRIGGER fired AFTER DELETE ON parent FOR EACH ROW EXECUTE FUNCTION f()",
    ],
}
LEAVE_UTC = {"sqlite": "SELECT 1", "postgresql": "SET LOCAL TimeZone = 'Asia/Tokyo'"}
EXPLAIN = {"sqlite": "EXPLAIN QUERY PLAN", "postgresql": "EXPLAIN"}
RAISE = {
    "sqlite": ["SELECT RAISE(ABORT, 'kept')", "SELECT RAISE(ROLLBACK, 'kept')"],
    "postgresql": ["RAISE 'kept'", "RAISE 'kept' USING ERRCODE = 'ZZ001'"],
}


@pytest.fixture
def dialect(database):
    return database.dialect


@pytest.fixture
def impatient(url):
    """A second client, which soon gives up on a lock."""
    options = ConnectionOptions(lock_timeout=0.05, retry=Retry(deadline=0))
    with closing(Database(url, options)) as database:
        yield database


@pytest.fixture
def parent(database):
    execute(database, PARENT, "INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    return find(database, "parent")


def execute(database, *statements, ddl=False):
    with database.transaction(write=True, ddl=ddl) as db:
        for statement in statements:
            sql.execute(db, statement)


def add_trigger(database, body):
    execute(database, *(text.format(body) for text in TRIGGER[database.dialect.name]))


def find(database, name):
    return Table(database.table_info(name, None), TableSettings())


def ids(database, table, condition):
    return sorted(key for (key,) in database.rows(sa.select(table["id"]).where(condition)))


def test_the_suite_runs_on_every_dialect():
    assert {dialect.name for dialect in dialects.by_name().values()} == BLOB.keys()


def test_a_url_a_connection_and_a_table_lead_to_the_same_dialect(database, dialect, parent):
    assert database.read(dialects.of) is parent.dialect is dialect
    assert str(database.url).startswith(f"{dialect.name}://")
    assert dialect.title.lower() == dialect.name
    assert dialect.is_file == (database.url.file is not None)


def test_its_files_are_all_known(database, dialect, tmp_path):
    dialect.unblock_readers(database)
    with database.transaction(write=True) as db:
        sql.execute(db, PARENT)
        made = set(map(str, tmp_path.iterdir()))

    assert made <= {database.url.address + suffix for suffix in dialect.file_suffixes}


def test_a_semicolon_in_a_string_is_part_of_it(dialect):
    assert [token.text for token in lexer.code("SELECT ';'", dialect.syntax)] == ["SELECT", "';'"]


# Errors


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO parent VALUES (1, 'again')",
        "INSERT INTO child VALUES (2, 9, 1)",
        "DELETE FROM parent",
        "UPDATE child SET n = NULL",
        "UPDATE child SET n = 0",
    ],
)
@pytest.mark.parametrize("when", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_a_constraint_rejects_a_row(database, parent, statement, when):
    child = CHILD.format(f"{when}, n int NOT NULL CHECK (n > 0)")
    execute(database, child, "INSERT INTO child VALUES (1, 1, 1)")

    with pytest.raises(Rejected):
        execute(database, statement)

    assert ids(database, parent, sa.true()) == [1, 2, 3]


@pytest.mark.parametrize("form", [0, 1])
def test_a_trigger_rejects_a_row(database, dialect, parent, form):
    add_trigger(database, RAISE[dialect.name][form])

    with pytest.raises(Rejected, match="kept"):
        execute(database, "DELETE FROM parent")


def test_a_mistake_in_a_statement_is_no_rejection(database, parent):
    with pytest.raises(SweeperError) as raised:
        execute(database, "DELETE FROM parent WHERE nothing = 1")

    assert type(raised.value) is SweeperError


def test_an_error_of_the_bare_driver_is_translated(database):
    with pytest.raises(SweeperError, match="nowhere"):
        database.read(lambda db: db.connection.cursor().execute("SELECT * FROM nowhere"))


# The catalog


def test_a_changed_table_has_another_fingerprint(database, parent):
    database.read(lambda db: database.confirm_unchanged(db, parent))
    execute(database, CHILD.format("ON DELETE CASCADE"))

    with pytest.raises(SweeperError, match="changed during the pass"):
        database.read(lambda db: database.confirm_unchanged(db, parent))


def test_tables_keys_and_triggers_are_found(database, parent):
    execute(database, CHILD.format("ON DELETE CASCADE"), "CREATE VIEW v AS SELECT 1 AS n")
    add_trigger(database, "DELETE FROM child")
    child = find(database, "child")

    assert relations.table_names(database) == [child.qualified, parent.qualified]
    assert relations.references(database, parent.info) == [
        relations.ForeignKey(child.qualified, (("parent_id", "id"),), cascades=True, deletes=True)
    ]
    assert relations.delete_triggers(database, parent.info) == ["fired"]
    assert relations.delete_triggers(database, child.info) == []
    assert database.table_info("nowhere", None) is None


def test_the_suggested_index_can_be_made_and_is_then_found(database, parent):
    assert not relations.is_indexed(database, parent.info, ["note"])
    assert not relations.is_in_an_index(database, parent.info, "note")

    statement = relations.create_index(database, parent.info, ["note"])
    execute(database, statement.replace("CONCURRENTLY", ""))  # which no transaction can do

    assert relations.is_indexed(database, parent.info, ["note"])
    assert relations.is_in_an_index(database, parent.info, "note")


def test_a_row_is_in_the_part_that_the_catalog_lists(database, dialect, parent):
    parts = [part.oid for part in relations.inheritance(database, parent.info)]
    query = sa.select(dialect.part_id(parent)).select_from(parent.sql)

    assert database.value(query) == next(iter(parts), None)


def test_schemas_are_listed_if_there_are_any(database, dialect, parent):
    catalog = dialect.schemas
    if catalog is None:
        assert parent.info.schema is None
        return
    having = catalog.has_table.format("'parent'")
    query = f"SELECT {catalog.name_column} FROM {catalog.table} WHERE {having}"

    assert database.rows(sa.text(query)) == [(catalog.default,)] == [(parent.info.schema,)]
    assert (catalog.default,) in database.rows(sa.text(catalog.with_tables))


def test_a_time_column_can_hold_a_time_and_null(database, dialect):
    execute(database, "CREATE TABLE t (at timestamp)")

    facts = dialect.type_facts(database, find(database, "t").column("at"))

    assert (facts.forbids_null, facts.can_hold_time) == (False, True)


@pytest.mark.parametrize("declared", ["INTEGER PRIMARY KEY", "serial PRIMARY KEY"])
def test_it_knows_whether_an_id_comes_again(database, declared):
    execute(database, f"CREATE TABLE t (id {declared}, n int)", "INSERT INTO t VALUES (7, 0)")
    table, seen = find(database, "t"), []
    for _ in range(2):
        try:
            execute(database, "INSERT INTO t (n) VALUES (1)")
        except Rejected:  # it gives no ids
            break
        seen += ids(database, table, table["n"] == 1)
        execute(database, "DELETE FROM t WHERE n = 1")

    assert relations.reuses_ids(database, table.info, table.column("id")) == (seen == [8, 8])


def test_an_owner_lacks_no_right(database, parent):
    assert list(rights.to_create(database, None)) == []
    for privilege in ("SELECT", "INSERT", "UPDATE", "DELETE", "ALTER"):
        assert list(rights.on_table(database, parent.info, privilege)) == []


def test_a_schema_editor_works_in_a_ddl_transaction(database, dialect, parent):
    with database.transaction(write=True, ddl=True) as db:
        editor = dialect.schema_editor(db, None)
        editor.lock(parent)
        assert editor.key_width(parent) == 1


# Values


@pytest.fixture
def value_of(database, dialect):
    """Stores one value, and reads it through an expression."""

    def read(declared, value, expression):
        execute(database, "DROP TABLE IF EXISTS t", f"CREATE TABLE t (v {declared})")
        table = find(database, "t")
        database.change(sa.insert(table.sql), {"v": value})
        made = expression(table["v"], table.column("v"))
        return None if made is None else database.value(sa.select(made).select_from(table.sql))

    return read


def test_values_read_as_text(dialect, value_of):
    instant = "2026-01-05 12:00:00+00"

    assert value_of("int", 7, dialect.as_text) == "7"
    assert value_of("timestamptz", instant, dialect.as_text) == instant
    assert value_of("int", 7, dialect.in_utc) == 7
    assert value_of("boolean", True, dialect.as_text) == dialect.boolean_text(True)
    assert value_of("boolean", False, dialect.as_text) == dialect.boolean_text(False)
    assert value_of(BLOB[dialect.name], b"\0\xab", lambda v, _: dialect.as_hex(v)) == "00ab"


def test_a_number_becomes_a_json_number(dialect, value_of):
    def shipped(stored, column):
        rendered = dialect.as_json(stored, column)
        return stored if rendered is None else rendered

    assert value_of("numeric", 1.5, shipped) in (1.5, "1.5")
    assert value_of("text", "a", dialect.as_json) is None


@pytest.mark.parametrize(("value", "start"), [("abcdef", "abc"), ("", ""), (None, None)])
def test_the_head_of_a_value_is_null_only_for_null(dialect, value_of, value, start):
    found = value_of("text", value, lambda *both: dialect.head(*both, 3))

    assert (found.decode() if isinstance(found, bytes) else found) == start


def test_a_sample_is_short_and_holds_no_bytes(dialect, value_of):
    def sample(*both):
        return dialect.sample(*both, 3)

    assert value_of("text", "abcdef", sample) == "abc"
    assert value_of("int", 123456, sample) == 123456
    assert value_of(BLOB[dialect.name], b"abcdef", sample) is None


def test_values_collect_into_a_json_list(database, dialect, parent):
    listed = sa.cast(dialect.json_list(parent["note"]), sa.Text)

    assert database.value(sa.select(listed).where(parent["id"] == 1)) == '["a"]'


def test_columns_of_two_types_can_be_joined(database, parent):
    execute(database, "CREATE TABLE t (id int, ref text)", "INSERT INTO t VALUES (9, '2')")

    assert ids(database, parent, parent.matches("id", find(database, "t"), "ref")) == [2]


def test_many_rows_are_fetched_as_the_driver_gives_them(database, parent):
    query = sa.select(parent["id"], parent["note"]).order_by(parent["id"])

    assert database.tuples(query) == [(1, "a"), (2, "b"), (3, "c")]


def test_a_utc_block_prints_utc_and_then_restores_the_zone(database, dialect):
    noon = "2026-01-05 12:00:00+00"
    execute(database, "CREATE TABLE t (at timestamptz)", f"INSERT INTO t VALUES ('{noon}')")
    printed = sa.text("SELECT CAST(at AS text) FROM t")
    with database.transaction(write=False) as db:
        sql.execute(db, LEAVE_UTC[dialect.name])
        before = db.scalar(printed)
        with database.utc_block(db):
            assert db.scalar(printed) == noon
        assert db.scalar(printed) == before


# Finding rows


def test_rows_are_found_by_more_keys_than_a_statement_has_parameters(database, parent):
    many = range(2, 70_000)

    assert ids(database, parent, parent.among(parent.key, [(n,) for n in many])) == [2, 3]
    assert ids(database, parent, parent.text_among("id", map(str, many))) == [2, 3]
    assert ids(database, parent, parent.among(parent.info.columns, [(1, "a"), (2, "x")])) == [1]


def test_a_row_is_found_by_its_address(database, parent):
    address = parent.of([parent.address])
    keys = database.tuples(sa.select(*address).where(parent["id"] == 2))

    assert ids(database, parent, parent.among([parent.address], keys)) == [2]


def test_it_knows_whether_ordering_by_address_needs_a_sort(database, dialect, parent):
    query = f"{EXPLAIN[dialect.name]} SELECT * FROM parent ORDER BY {parent.address.name} DESC"
    plan = str(database.rows(sa.text(query)))

    assert dialect.address_is_indexed == ("Sort" not in plan and "B-TREE" not in plan)


def test_rows_are_found_by_a_query_for_their_keys(database, dialect, parent):
    some = sa.select(parent["id"].label("k")).where(parent["id"] > 1).correlate(None).subquery()
    chosen = dialect.selective(dialect.in_query(parent, sa.select(some.c.k)))

    assert (ids(database, parent, chosen), ids(database, parent, ~chosen)) == ([2, 3], [1])


def test_children_are_found_by_their_parents(database, dialect, parent):
    execute(database, CHILD.format(""), "INSERT INTO child VALUES (7, 1), (8, 2), (9, NULL)")
    child = find(database, "child")

    chosen = dialect.children(child, [(child["parent_id"], parent["id"])], parent["note"] == "b")

    assert ids(database, child, chosen) == [8]


def test_a_row_that_changes_has_a_new_version_if_it_has_any(database, dialect, parent):
    (seen,) = dialect.version(parent) or [parent["note"]]
    query = sa.select(seen).select_from(parent.sql).order_by(parent["id"])
    before = database.rows(query)
    execute(database, "UPDATE parent SET note = 'new' WHERE id = 2")

    assert [a != b for a, b in zip(before, database.rows(query), strict=True)] == [0, 1, 0]


# Changing rows


@pytest.mark.parametrize(
    "statement", ["UPDATE parent SET note = '' WHERE id = 1", "INSERT INTO child VALUES (1, 1)"]
)
def test_a_locked_row_cannot_change_or_gain_a_child(database, parent, impatient, statement):
    execute(database, CHILD.format(""))
    with database.transaction(write=True) as db:
        parent.dialect.lock_rows(db, parent, lambda: parent["id"] == 1)
        with pytest.raises(Locked):
            execute(impatient, statement)

    execute(impatient, statement)


def test_it_knows_whether_one_writer_keeps_out_all_others(database, dialect, parent, impatient):
    with database.transaction(write=True):
        try:
            execute(impatient, "DELETE FROM parent")
        except Locked:
            assert dialect.writes_are_exclusive
        else:
            assert not dialect.writes_are_exclusive


def test_no_trigger_is_left_to_fire_after_deferred_ones_are_checked(database, dialect, parent):
    execute(database, "CREATE TABLE log (id int)")
    for text in TRIGGER[dialect.name]:
        if "FOR EACH ROW" in text:
            text = text.replace("TRIGGER", "CONSTRAINT TRIGGER").replace(
                "FOR", "INITIALLY DEFERRED FOR"
            )
        execute(database, text.format("INSERT INTO log VALUES (1)"))

    with database.transaction(write=True) as db:
        sql.execute(db, "DELETE FROM parent")
        dialect.check_deferred(db)

        assert db.scalar(sa.text("SELECT count(*) FROM log")) == 3


def test_an_insert_skips_or_updates_a_row_that_is_there(database, dialect, parent):
    columns = sa.Column("id", sa.Integer, primary_key=True), sa.Column("note", sa.Text)
    table = sa.Table("parent", sa.MetaData(), *columns)

    database.change(dialect.insert_if_absent(table), [{"id": n, "note": "x"} for n in (1, 4)])
    database.change(dialect.upsert(table, ["note"]), [{"id": n, "note": "y"} for n in (2, 5)])

    assert dict(database.tuples(table.select())) == {1: "a", 2: "y", 3: "c", 4: "x", 5: "y"}


# Restoring rows


def test_new_rows_are_inserted_exactly_and_over_nothing(database, dialect):
    execute(database, 'CREATE TABLE "100%" (id int PRIMARY KEY, "a%s" text)')
    table = find(database, '"100%"')

    def insert(*rows):
        return database.write(
            lambda db: dialect.insert_new(db, [NewRows(table, table.info.columns, rows, table.key)])
        )

    assert insert((1, "é %s ?"), (2, None)) == [[(1,), (2,)]]
    assert insert((1, "other")) is None
    assert dict(database.tuples(sa.select(*table.of(table.info.columns)))) == {1: "é %s ?", 2: None}


@pytest.mark.parametrize("spelling", ["integer", "an_enum"])
def test_a_table_can_be_made_for_its_own_archived_types(database, dialect, spelling):
    restored = dialect.restored_type(database, dialect.name, spelling, "text")
    execute(database, f"CREATE TABLE t (v {restored})", "INSERT INTO t VALUES (7)")

    assert str(database.value(sa.text("SELECT v FROM t"))) == "7"


def test_it_knows_whether_an_orphan_can_be_inserted_and_finds_it(database, dialect, parent):
    execute(database, CHILD.format(""))
    child = find(database, "child")
    try:
        execute(database, "INSERT INTO child VALUES (7, 1), (8, 99)", ddl=True)
    except Rejected:
        assert not dialect.foreign_keys_are_optional
        return
    (broken,) = relations.unenforced(database, child.info).values()

    assert dialect.foreign_keys_are_optional
    assert ids(database, child, sql.fragment(broken)) == [8]


def test_large_objects_round_trip_where_there_are_any(database, dialect):
    execute(database, "CREATE TABLE t (id int, body oid)")
    table, made = find(database, "t"), large_objects.LargeObject(b"\0content", "nobody", [])
    with database.transaction(write=True) as db:
        if not large_objects.supported(db):
            assert large_objects.columns(database, table.info) == {}
            with pytest.raises(SweeperError, match="no large objects"):
                large_objects.create(db, made)
            return
        number, _ = large_objects.create(db, made)

        assert large_objects.columns(database, table.info) == {"body": "oid"}
        assert large_objects.sizes(db, [number, 1]) == {number: 8}
        assert large_objects.read(db, [number])[number].content == made.content


# What a delete does to other rows


def test_what_a_trigger_deletes_is_foreseen_and_counted(database, dialect, parent):
    execute(database, "CREATE TABLE log (id int)", "INSERT INTO log VALUES (1), (1), (2)")
    assert not side_effects.possible(database, [parent.info])
    add_trigger(database, "DELETE FROM log WHERE id = OLD.id; INSERT INTO log VALUES (9)")
    log = find(database, "log")

    with database.transaction(write=True) as db:
        with side_effects.counted(db, [parent.info]) as changed:
            sql.execute(db, "DELETE FROM parent WHERE id = 1")
        with dialect.count_losses(db, parent.info) as losses:
            sql.execute(db, "DELETE FROM parent WHERE id = 2")

    assert side_effects.possible(database, [parent.info])
    assert side_effects.foreseen(database, [parent.info]) == ["log"]
    assert changed == {"parent": 1, "log": 2}
    assert losses == {parent.qualified: 1, log.qualified: 0}


def test_it_knows_whether_a_plain_view_can_be_deleted_from(database, dialect, parent):
    execute(database, "CREATE VIEW v AS SELECT * FROM parent")
    try:
        execute(database, "DELETE FROM v")
    except SweeperError:
        assert not dialect.deletes_through_views
    else:
        assert dialect.deletes_through_views


# The server, and the state


def test_one_database_is_the_same_by_another_url(database, url, tmp_path):
    if url.file:
        (link := tmp_path / "link.db").symlink_to(url.file)
        other = DatabaseUrl(url.dialect, str(link))
    else:
        joint = "&" if "?" in url.address else "?"
        other = DatabaseUrl(url.dialect, f"{url.address}{joint}application_name=x", url.password)

    assert database.is_same(Database(other, ConnectionOptions(), pooled=False))


def test_a_database_with_no_replica_has_no_lag_to_give(database, dialect):
    with pytest.raises(SweeperError, match="no replica"):
        dialect.replica_lag(database)


@pytest.fixture
def own(url):
    with closing(Database(url, ConnectionOptions(own=True))) as database:
        yield database


def test_the_clock_runs_during_a_transaction(own, dialect):
    with own.transaction(write=False) as db:
        first = dialect.now(db)
        wait_until(lambda: dialect.now(db) > first)

    assert first.tzinfo is UTC
    assert abs(first - datetime.now(UTC)) < timedelta(minutes=1)


def test_a_server_ends_a_transaction_that_idles_too_long(own, dialect, parent, impatient):
    def can_delete():
        try:
            return impatient.change(sa.delete(parent.sql)) == 3
        except Locked:
            return False

    def idle():
        with own.transaction(write=True) as db:
            sql.execute(db, "UPDATE parent SET note = 'held'")
            dialect.limit_idle(db, timedelta(milliseconds=50))
            wait_until(lambda: dialect.is_file or can_delete())

    if dialect.is_file:
        idle()
        assert can_delete()
    else:
        with pytest.raises(Transient):
            idle()


def test_one_worker_migrates_at_a_time(own, dialect, impatient):
    with own.transaction(write=True) as db:
        dialect.lock_migrations(db)
        with pytest.raises(Locked):
            impatient.write(dialect.lock_migrations)


def test_a_reader_of_our_own_database_does_not_block_a_writer(own, dialect, parent, impatient):
    dialect.unblock_readers(own)
    with closing(own.stream(sa.select(parent["id"]), 1)) as reading:
        next(reading)

        assert impatient.change(sa.delete(parent.sql)) == 3


def test_a_plain_table_has_no_partitions(database, dialect, parent):
    if partitioner := dialect.partitioner(database):
        assert partitioner.range_column(parent.qualified) is None
        assert partitioner.partitions(parent.qualified) == []
    assert (partitioner is None) == (dialect.name == "sqlite")
