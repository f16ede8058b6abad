"""Goes through a database's tables, and asks the kinds for a job for each."""

import re
import unicodedata
from contextlib import closing
from itertools import count

import sqlalchemy as sa

from sweeper.config.jobs import JobSettings
from sweeper.config.urls import DatabaseUrl
from sweeper.db import relations
from sweeper.db.database import ConnectionOptions, Database
from sweeper.db.table_info import quoted, split_name
from sweeper.errors import SweeperError, describe
from sweeper.fleet.tables import Tables
from sweeper.kind import installed_kinds
from sweeper.scaffold import tenants, writing
from sweeper.toolkit.suggestion import Proposal

MOST_TABLES = 500
# A tenant's table is sampled in this many schemas that have rows, among the first few.
_TENANTS_SAMPLED, _TENANTS_TRIED = 3, 20
# Another tool's record of its migrations has times too, and must never lose a row.
_BOOKKEEPING = re.compile(r"^sweeper_|migration|schema_history|databasechangelog|db_version", re.I)


class Scaffold:
    """Reads a database, and holds the first config for it: the jobs, and the tables left out."""

    def __init__(self, url: DatabaseUrl) -> None:
        self.jobs: dict[str, Proposal] = {}  # by name; those with a question come last
        self.left_out: list[str] = []
        self._url, self.variables = writing.without_secrets(url)
        # A table gets one job, and those that destroy are asked last.
        kinds = sorted((entry.name, entry.load()) for entry in installed_kinds())
        self._kinds = dict(sorted(kinds, key=lambda each: each[1].settings.destroys))
        with closing(Database(url, ConnectionOptions(read_only=True))) as self._database:
            self._schemas: tenants.Schemas = {}
            for schema, table in map(split_name, relations.table_names(self._database)):
                if url.looks_in(schema):
                    self._schemas.setdefault(schema, []).append(table)
            self.tenants = tenants.find(self._database, self._schemas)
            proposals = self._propose()
        for proposal in sorted(proposals, key=lambda each: bool(each.suggestion.questions)):
            self.jobs[self._job_name(proposal.table)] = proposal

    @property
    def text(self) -> str:
        return writing.config(self._url, self.tenants, self.jobs, self.left_out)

    def _propose(self) -> list[Proposal]:
        members = set(self.tenants.schemas if self.tenants else ())
        of_tenants = sorted({table for schema in members for table in self._schemas[schema]})
        shared = [(s, t) for s, own in self._schemas.items() if s not in members for t in own]
        places = [*((None, table, True) for table in of_tenants), *((*p, False) for p in shared)]
        proposals: list[Proposal] = []
        for schema, table, in_each_tenant in places[:MOST_TABLES]:
            if _BOOKKEEPING.search(table):
                continue
            try:
                if in_each_tenant:
                    proposal = self._for_tenants(table)
                else:
                    proposal = self._for_shared(quoted(schema, table), proposals)
            except (SweeperError, UnicodeError) as error:
                name = table if schema in (None, "public") else f"{schema}.{table}"
                self.left_out.append(f"{name}: {describe(error)}")
                continue
            if proposal:
                proposals.append(proposal)
        if len(places) > MOST_TABLES:
            self.left_out.append(f"all but the first {MOST_TABLES} of {len(places)} tables")
        return proposals

    def _for_shared(self, name: str, earlier: list[Proposal]) -> Proposal | None:
        """The job for a table that is no tenant's."""
        proposal = self._ask_kinds(Tables(self._database, None, None), name)
        if proposal is None:
            return None
        exclusive = self._kinds[proposal.kind].settings.monopoly is not JobSettings.monopoly
        if exclusive and any((p.kind, p.table) == (proposal.kind, proposal.table) for p in earlier):
            raise SweeperError(
                f"the tenants' tables of that name have the one {proposal.kind} job that a config"
                " can hold for it; give this one a config of its own"
            )
        return proposal

    def _for_tenants(self, name: str) -> Proposal | None:
        """The job for a table in every tenant's schema, with every sample's questions."""
        assert self.tenants
        having = [schema for schema in self.tenants.schemas if name in self._schemas[schema]]
        found = {
            tables.schema: self._ask_kinds(tables, quoted(name))
            for tables in self._sampled(having, name)
        }
        proposals = {schema: proposal for schema, proposal in found.items() if proposal}
        if not proposals:
            return None
        first = next(iter(proposals.values()))
        job, every = first.suggestion, [proposal.suggestion for proposal in proposals.values()]
        job.questions = list(dict.fromkeys(q for each in every for q in each.questions))
        job.evidence = [f"[{s}] {e}" for s, p in proposals.items() for e in p.suggestion.evidence]
        if len(found) < len(having):
            job.note(f"Only {len(found)} of the {len(having)} schemas were sampled.")
        if len(proposals) < len(found) or any(each.keys != job.keys for each in every):
            job.ask(
                f"Do these keys suit every tenant? Their {name} tables call for different ones."
            )
        if lacking := sorted(set(self.tenants.schemas) - set(having)):
            job.ask(f"Will every tenant have this table? It would fail in {lacking[0]}.")
        if self.tenants.fleet.questions:
            job.ask("Is the [fleet] above right? This job needs it.")
        return Proposal(first.kind, first.table, job, for_each_tenant=True)

    def _sampled(self, schemas: list[str], name: str) -> list[Tables]:
        """A few of the schemas in which the table has rows, or else the first."""
        tried = [Tables(self._database.in_schema(s), s, None) for s in schemas[:_TENANTS_TRIED]]
        chosen: list[Tables] = []
        for tables in tried:
            any_row = sa.select(sa.literal(1)).select_from(tables.named(quoted(name)).sql).limit(1)
            if self._database.value(any_row):
                chosen.append(tables)
            if len(chosen) == _TENANTS_SAMPLED:
                break
        return chosen or tried[:1]

    def _ask_kinds(self, tables: Tables, name: str) -> Proposal | None:
        name.encode()  # a name that is not UTF-8 cannot be written in TOML
        table = tables.named(name)
        for kind_name, kind in self._kinds.items():
            if suggestion := kind.suggest and kind.suggest(tables, table):
                writing.check(suggestion)
                return Proposal(kind_name, tables.spelling(table), suggestion)
        return None

    def _job_name(self, table: str) -> str:
        """A valid name for the table's job that no other job has."""
        letters = unicodedata.normalize("NFKD", table).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^a-z0-9]+", "-", letters.lower())[:56].strip("-") or "table"
        names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        return next(name for name in names if name not in self.jobs)
