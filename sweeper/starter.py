"""A first config for a database, made of the jobs that the kinds suggest for its tables."""

import json
import re
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from sweeper.config.section import SinkName
from sweeper.config.urls import DatabaseUrl
from sweeper.db import relations
from sweeper.db.database import Access, Database
from sweeper.db.shape import split_name
from sweeper.engine.kinds import installed_kinds
from sweeper.errors import SweeperError, describe
from sweeper.fleet.tables import Tables
from sweeper.redaction import sounds_secret

MOST_TABLES = 500
# Another tool's record of its migrations has times too, and must never lose a row.
_BOOKKEEPING = re.compile(r"^sweeper_|migration|schema_history|databasechangelog|db_version", re.I)

_PREAMBLE = """\
# Written by `sweeper init`. Every job is a guess from your tables, and only plans: it reports
# what it would do and changes nothing. Remove those that you do not want.
#
#   sweeper doctor        checks this file against the database
#   sweeper run --all     shows each job's plan
#   sweeper worker        runs the schedules
#
# When a job's plan is right, give it mode = "on".

[state]
# Sweeper's own records, beside this file. Workers on several hosts need a PostgreSQL URL here.
url = "sqlite:///sweeper.db"
"""


@dataclass
class Suggestion:
    """A job for one table. Its `kind`, `mode`, `database` and `table` are written for it."""

    summary: str
    keys: dict[str, tuple[object, str]] = field(default_factory=dict)

    def set(self, key: str, value: object, comment: str = "") -> None:
        """An empty value is left out. A `SinkName` gets a folder of that name."""
        if value:
            self.keys[key] = value, comment


class Starter:
    def __init__(self, url: DatabaseUrl) -> None:
        self.jobs: dict[str, str] = {}  # what each would do, by name
        self.left_out: list[str] = []
        self.variables: list[str] = []  # that must be given the URL's secrets
        self._url = self._without_secrets(url)
        self._sections: list[str] = []
        self._sinks: set[str] = set()
        # A table gets one job, and those that destroy are asked last.
        kinds = [(entry.name, entry.load()) for entry in installed_kinds()]
        self._kinds = sorted(kinds, key=lambda each: (each[1].settings.destroys, each[0]))
        with closing(Database.at(url, Access(read_only=True))) as database:
            self._look(Tables(database, None, None))

    @property
    def text(self) -> str:
        comment = _comment("A folder beside this file. It may also be s3://, gs:// or az://.")
        sinks = [f"[sinks.{name}]\n{comment}url = {_toml(name)}\n" for name in sorted(self._sinks)]
        notes = ["".join(_comment(f"Left out: {line}") for line in self.left_out)]
        return "\n".join(filter(None, [_PREAMBLE, *sinks, *self._sections, *notes]))

    def _look(self, tables: Tables) -> None:
        names = self._without_tenants(relations.table_names(tables.database))
        for name in names[:MOST_TABLES]:
            try:
                self._consider(tables, name)
            except (SweeperError, UnicodeError) as error:
                self.left_out.append(f"{name}: {describe(error)}")
        if len(names) > MOST_TABLES:
            self.left_out.append(f"all but the first {MOST_TABLES} of {len(names)} tables")

    def _without_tenants(self, names: list[str]) -> list[str]:
        """Where schemas have the same tables, the first stands for all."""
        schemas: dict[str | None, list[str]] = defaultdict(list)
        for name in names:
            schemas[split_name(name)[0]].append(name)
        alike: dict[frozenset[str], list[str | None]] = defaultdict(list)
        for schema, own in schemas.items():
            alike[frozenset(split_name(name)[1] for name in own)].append(schema)
        for first, *others in alike.values():
            if others:
                self.left_out.append(
                    f"schemas with the same tables as {first}: {len(others)}. If each is a"
                    " tenant's, describe them with `schema` under [fleet] and take `database` and"
                    " the schema's name out of its jobs, which then cover them all"
                )
        return [name for first, *_ in alike.values() for name in schemas[first]]

    def _consider(self, tables: Tables, name: str) -> None:
        table = tables.named(name)
        if _BOOKKEEPING.search(table.shape.name):
            return
        for kind_name, kind in self._kinds:
            if suggestion := kind.suggest and kind.suggest(tables, table):
                job, spelt = self._free_name(str(table)), tables.spelling(table)
                self._sections.append("".join(self._lines(job, kind_name, spelt, suggestion)))
                self._sinks |= {v for v, _ in suggestion.keys.values() if isinstance(v, SinkName)}
                self.jobs[job] = suggestion.summary
                return

    def _lines(self, job: str, kind: str, table: str, suggestion: Suggestion) -> Iterator[str]:
        yield _comment(suggestion.summary)
        yield f'[jobs.{job}]\nkind = {_toml(kind)}\nmode = "plan"\n'
        yield f"database = {_string(self._url)}\ntable = {_toml(table)}\n"
        for key, (value, comment) in suggestion.keys.items():
            yield f"{_comment(comment)}{key} = {_toml(value)}\n"

    def _free_name(self, table: str) -> str:
        letters = unicodedata.normalize("NFKD", table).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^a-z0-9]+", "-", letters.lower())[:56].strip("-") or "table"
        names = (stem if n == 1 else f"{stem}-{n}" for n in range(1, MOST_TABLES + 1))
        return next(name for name in names if name not in self.jobs)

    def _without_secrets(self, url: DatabaseUrl) -> str:
        def reference(name: str) -> str:
            self.variables.append(f"DATABASE_{name.upper()}")
            return f"${{{self.variables[-1]}}}"

        def option(found: re.Match[str]) -> str:
            secret = sounds_secret(found[1]) and found[1] not in ("sslkey", "passfile")  # paths
            return f"{found[1]}={reference(found[1])}" if secret else found[0]

        text = _uninterpolated(str(url))
        if url.dialect == "sqlite":
            return text
        if url.password:
            login = rf"://\1:{reference('password')}@"
            text = re.sub(r"://(?:([^@/?]*)@)?", login, text, count=1)
        return re.sub(r"(?<=[?&])(\w+)=[^&]*", option, text)


def _comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, 98))


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"\w+", key, re.ASCII) else _string(key) for key in value)
        pairs = (f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}"
    return _string(_uninterpolated(value)) if isinstance(value, str) else json.dumps(value)


def _string(text: str) -> str:
    text.encode()  # a name that is not UTF-8 cannot be written in TOML
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _uninterpolated(text: str) -> str:
    return text.replace("${", "$${")
