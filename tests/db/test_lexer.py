"""The lexer reads SQL as each database does."""

import sqlite3
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import lexer, relations, sql
from sweeper.db import dialects
from sweeper.db.table_info import quoted

SQLITE, POSTGRES = (dialects.named(name).syntax for name in ("sqlite", "postgresql"))
PIECES = [*" \n;()[]'\"`\\$-/*é1e", "--", "/*", "*/", "$$", "$a$", "E'", "{#", "#}", "word " * 9]
noise = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
syntaxes = st.sampled_from([SQLITE, POSTGRES, lexer.ANY_SYNTAX])


@pytest.mark.parametrize(
    ("syntax", "kind", "text"),
    [
        (POSTGRES, "comment", "/* a /* b */ ; */"),
        (POSTGRES, "comment", "/*/* ; */*/"),
        (POSTGRES, "comment", "/* /* a */* ; */"),
        (POSTGRES, "comment", "/*+ hint */"),
        (SQLITE, "comment", "/* a /* b */"),
        (SQLITE, "comment", "-- it's\n"),
        (POSTGRES, "string", "$é1$ $$ ' $é1$"),
        (POSTGRES, "string", r"E'\'; \\'"),
        (POSTGRES, "string", r"'\'"),
        (POSTGRES, "word", "a$b$"),
        (SQLITE, "word", "$a$"),
        (SQLITE, "name", "[a;'b]"),
        (SQLITE, "name", "`a``;`"),
        (POSTGRES, "name", '"a"";"'),
        (POSTGRES, "symbol", "["),
        (POSTGRES, "symbol", "`"),
    ],
)
def test_each_form_is_one_token(syntax, kind, text):
    tokens = [(token.kind, token.text) for token in lexer.scan(f"a {text} b", syntax)]
    assert tokens == [("word", "a"), (kind, text), ("word", "b")]


@pytest.mark.parametrize("text", ["'a", '"a', "$a$ b", r"E'\'", "/* a", "/* /* a */", "/*/"])
def test_an_unclosed_token_runs_to_the_end(text):
    assert list(lexer.scan(f"a\n {text}", POSTGRES))[1:] == [("unclosed", 3, text, text)]


@pytest.mark.parametrize("command", ["DO", "CALL", "EXPLAIN", "SHOW", "LOCK", "ORDER BY"])
def test_a_command_does_not_swallow_what_follows(command):
    words = [token.word for token in lexer.scan(f"{command} f(';'); b", POSTGRES)]
    assert words == [*command.split(), "F", "(", "'", ")", ";", "B"]


@given(noise, syntaxes)
def test_tokens_cover_all_but_the_spaces_wherever_a_window_ends(text, syntax):
    tokens = list(lexer.scan(text, syntax))
    assert lexer.rewrite(text, syntax, lambda token: token.text) == text
    assert not lexer.rewrite(text, syntax, lambda token: "").strip()
    for indent in range(1, 64, 7):
        moved = lexer.scan(" " * indent + text, syntax)
        assert [token._replace(start=token.start - indent) for token in moved] == tokens


@given(noise)
def test_sqlite_agrees_on_whether_a_semicolon_ends_the_text(text):
    text = text.replace("{#", "").replace("]]", "] ]") + "\n;"  # neither is valid SQL
    assert (list(lexer.scan(text, SQLITE))[-1].word == ";") == sqlite3.complete_statement(text)


@given(noise)
def test_any_text_survives_quoting(text):
    string = "'" + text.replace("'", "''") + "'"
    forms = [string, quoted(f"{text}x"), f"$q${text}$q$"]
    tokens = lexer.code(" ".join([*forms, "E" + string.replace("\\", "\\\\")]), POSTGRES)
    assert [token.word for token in tokens] == ["'", '"', "'", "'"]
    assert [token.value for token in tokens[:3]] == [text, f"{text}x", text]


@given(noise, syntaxes)
def test_bare_leaves_the_same_code_with_or_without_the_tokenizer(text, syntax):
    quick, full = lexer.bare(text, syntax), lexer.bare(f"/**/{text}", syntax)
    assert [c for c in quick if c in "();"] == [c for c in full if c in "();"]


def test_patterns_match_whole_tokens_outside_strings_and_comments():
    tokens = lexer.code("xdrop a; 'drop b'; drop /* c */ \"d e\"; drop f", POSTGRES)
    assert [name.value for _, (name,) in lexer.find(r"DROP (\S+ )", tokens)] == ["d e", "f"]


@pytest.mark.parametrize("unit", ["(1,'a'),", "/*/**/*/", "-- a\n", "$a", "''", "/*", "$a$ "])
def test_the_text_that_is_tokenized_grows_linearly(unit, monkeypatch):
    from sqlglot import Tokenizer

    sizes, tokenize = [], Tokenizer.tokenize
    monkeypatch.setattr(Tokenizer, "tokenize", lambda t, s: sizes.append(len(s)) or tokenize(t, s))
    text = unit * (20_000 // len(unit))
    assert list(lexer.scan(text, POSTGRES))
    assert sum(sizes) < 10 * len(text)


def test_plain_sql_in_the_config_does_not_import_the_tokenizer():
    where = "\"Status\" IN ('a', ')') AND (n > 1)"
    script = (
        "import sys, sweeper; from sweeper.db import dialects; dialects.by_name();"
        f" print(sweeper.sql.is_balanced({where!r}), 'sqlglot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_an_index_has_the_columns_in_its_code_but_not_those_in_its_strings(database):
    with database.transaction(write=True) as db:
        sql.execute(db, 'CREATE TABLE t (a text, "b c" text, d text)')
        sql.execute(db, """CREATE INDEX "(d" ON t (a) WHERE "b c" = 'd'""")
    info = database.dialect.table_info(database, "t", None)
    found = [name for name in ("a", "b c", "d") if relations.is_in_an_index(database, info, name)]
    assert found == ["a", "b c"]
