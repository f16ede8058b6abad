"""Only a file's up section is applied."""

import hashlib

import pytest

from sweeper import SweeperError
from sweeper.db import dialects
from sweeper_jobs.scope_migration import transactions

JOB = "scope-migration"
UP, DOWN = "CREATE TABLE notes (id integer)", "DROP TABLE notes"


def split(text, dialect):
    return transactions.prepare(text, dialects.named(dialect).syntax, None)[0]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("-- +goose Up", "-- +goose Down"),
        ("--+goose up", "  --\t+GOOSE   DOWN  "),
        ("-- migrate:up transaction:false", "--migrate:down transaction:false"),
        ("-- +migrate Up notransaction", "-- +migrate Down notransaction"),
        ("-- Up Migration", "-- Down Migration"),
        ("-- UP:", "-- DOWN:"),
        ("-- ==== up ====", "-- ==== down ===="),
        ("/* Up */", "/* Down */"),
        ("-- upgrade", "-- downgrade"),
        ("-- !Ups", "-- !Downs"),
        ("", "---- create above / drop below ----"),
        ("", "-- //@UNDO"),
    ],
)
def test_each_tools_down_section_is_left_out(dialect, up, down):
    assert split(f"{up}\n{UP}\n{down}\n{DOWN};", dialect) == [(2, UP)]


@pytest.mark.parametrize(
    "down",
    [DOWN, "COMMIT; SET a = 1;", "it's (", "/* $$", f"-- Up\n{DOWN};", "'\n-- migrate:up\n'"],
)
def test_a_down_section_may_hold_anything_and_come_first(down):
    assert split(f"-- migrate:up\n{UP};\n-- migrate:down\n{down}", "postgresql") == [(2, UP)]
    first = split(f"-- migrate:down\n{down}\n-- migrate:up\n{UP}", "postgresql")
    assert first == [(4 + down.count("\n"), UP)]


@pytest.mark.parametrize(
    "first",
    [
        "SELECT '\n-- +goose Down\n'",
        "SELECT $a$\n-- migrate:down\n$a$",
        "SELECT /*\n-- +migrate Down\n*/ 1",
        "SELECT\n-- up\n1\n-- down\n+ 1",
        "SELECT\n-- down\n-- migrate:downstream\n1",
    ],
)
def test_marker_text_in_a_string_a_comment_or_a_statement_is_ignored(first):
    assert [text for _, text in split(f"{first};\n{UP}", "postgresql")] == [first, UP]


@pytest.mark.parametrize(
    "start",
    [
        f"{UP};\n-- Down",
        f"{UP};\n-- DOWN:",
        f"{UP};\n/* Down migration */",
        f"{UP};\n-- Rollback",
        f"-- Up: add notes\n{UP};\n-- Down: remove them",
        f"-- migrate:up\n{UP};\n-- Down",
        "-- Up\n-- Down",
        "-- Down",
    ],
)
def test_sql_after_a_comment_that_may_start_a_down_section_is_refused(start):
    line = start.count("\n") + 1
    with pytest.raises(SweeperError, match=f"line {line}: .* may start a down section"):
        split(f"{start}\n{DOWN};", "postgresql")


@pytest.mark.parametrize(
    "text",
    [
        f"{UP};\n-- Down\n-- {DOWN};",
        f"-- Up: add notes\n-- Down: {DOWN}\n{UP}",
        f"-- Rollback:\n--   {DOWN}\n{UP}",
        f"SELECT 1;\n-- down-sampled rows go here\n{UP}",
        f"SELECT 1;\n--rollback {DOWN};\n{UP}",
    ],
)
def test_remarks_about_the_way_down_are_prose(text):
    assert split(text, "postgresql")[-1].text == UP


def test_a_statement_marker_ends_a_statement_but_not_a_body():
    trigger = "CREATE TRIGGER t AFTER INSERT ON notes BEGIN SELECT 1; END"
    text = f"-- +goose StatementBegin\n{trigger}\n-- +goose StatementEnd\n{UP}"
    assert split(text, "sqlite") == [(2, trigger), (4, UP)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{UP}; -- +goose Down\n{DOWN}", "line 1: put the marker on a line of its own"),
        (f"-- migrate:down\nit's\n-- migrate:up\n{UP} -- it's", "line 3: the up marker is in a"),
        ("-- migrate:down\n/*\n-- migrate:up\n" * 2, "line 4: a quote in this section is never"),
        (f"-- migrate:down\n{DOWN};\n-- migrate:up\nCOMMIT", "line 4: COMMIT is refused"),
    ],
)
def test_an_unclear_file_is_refused_at_its_true_line(text, complaint):
    with pytest.raises(SweeperError, match=complaint):
        split(text, "postgresql")


def test_neither_down_sections_nor_down_files_run(platform):
    scope, folder = platform.add_scope(), platform.root / "migrations"
    folder.mkdir()
    text = f"-- +goose Up\n{UP};\n-- +goose Down\n{DOWN};\n"
    (folder / "1_notes.sql").write_bytes(text.replace("\n", "\r\n").encode())
    (folder / "2_seed.up.sql").write_text("INSERT INTO notes VALUES (1)")
    for name in ("2_seed.down.sql", "U1__notes.sql"):
        (folder / name).write_text(DOWN)
    platform.configure(JOB, folder="migrations", mode="on")

    assert platform.run(JOB, "--until-done").code == 0
    assert scope.store.values("notes", "id") == [1]
    checksum = scope.store.values("sweeper_migrations", "checksum")[0]
    assert checksum == hashlib.sha256(text.encode()).hexdigest()

    (folder / "3_alone.down.sql").write_text(DOWN)
    assert "3_alone.down.sql is named as a down file" in platform.run(JOB).reason
