"""Random foreign-key graphs: a pass does what its plan says, and a restore undoes all of it."""

import os
import random
from collections import Counter
from typing import NamedTuple

import pytest

from tests.jobs.retention.archiving import OLD, configure, counts, restore

NEW = "2999-01-01T00:00:00Z"
ACTIONS = ["cascade"] * 5 + ["no action", "restrict", "set null"]
ROWS = 8
SEEDS = range(int(os.environ.get("GRAPHS", "12")))


class Key(NamedTuple):
    child: str
    parent: str
    columns: list[str]
    action: str


class Graph:
    """Tables t0 to tN, of which t0 is swept. Each has `id` and `part`, and keys to any others."""

    def __init__(self, seed, db, is_sqlite):
        self.rng, self.db = (rng := random.Random(seed)), db
        self.tables = [f"t{n}" for n in range(rng.randint(2, 5))]
        self.primary = {table: rng.choice([["id"], ["id", "part"]]) for table in self.tables}
        pairs = [(table, rng.choice(self.tables[:n])) for n, table in enumerate(self.tables) if n]
        pairs += [tuple(rng.choices(self.tables, k=2)) for _ in range(rng.randint(0, 4))]
        self.keys = [
            Key(child, parent, [f"k{n}{c}" for c in self.primary[parent]], rng.choice(ACTIONS))
            for n, (child, parent) in enumerate(pairs)
        ]
        self._create(is_sqlite)
        self._fill()

    def _create(self, is_sqlite):
        later = []
        for table in self.tables:
            parts = ["id int not null", "part int not null", "at text"]
            own = [key for key in self.keys if key.child == table]
            parts += [f"{column} int" for key in own for column in key.columns]
            parts.append(f"primary key ({', '.join(self.primary[table])})")
            for key in own:
                clause = (
                    f"foreign key ({', '.join(key.columns)}) references {key.parent}"
                    f" on delete {key.action}"
                )
                if is_sqlite:
                    parts.append(clause)
                else:
                    later.append(f"alter table {table} add {clause}")
            self.db.execute(f"create table {table} ({', '.join(parts)})")
        for statement in later:
            self.db.execute(statement)

    def _fill(self):
        rng = self.rng
        for table in self.tables:
            times = rng.choices([OLD, NEW], [4, 1], k=ROWS)
            self.db.insert(table, *({"id": n, "part": n, "at": at} for n, at in enumerate(times)))
        for key in self.keys:
            share = 0.8 if key.action == "cascade" and key.child > key.parent else 0.3
            targets = [rng.randrange(ROWS) if rng.random() < share else "null" for _ in range(ROWS)]
            cases = " ".join(f"when {n} then {target}" for n, target in enumerate(targets))
            value = f"cast(case id {cases} end as int)"
            self.db.execute(
                f"update {key.child} set {', '.join(f'{c} = {value}' for c in key.columns)}"
            )

    def dump(self):
        return {table: {row["id"]: row for row in self.db.rows(table)} for table in self.tables}

    def reached(self, unlink):
        """The tables that a cascade from t0 takes in."""
        found = {"t0"}
        for _ in self.tables:
            keys = [k for k in self.keys if k.action == "cascade" and k.child not in unlink]
            found |= {key.child for key in keys if key.parent in found}
        return found

    def choose_unlinks(self):
        """Perhaps t0 itself, and each table that a delete would otherwise change."""
        members = self.reached([])
        inbound = [key for key in self.keys if key.parent in members]
        unlink = {k.child for k in inbound if k.child not in members and k.action == "set null"}
        optional = {key.child for key in inbound if key.child == "t0" or key.child not in members}
        return sorted(unlink | {table for table in sorted(optional) if self.rng.random() < 0.5})

    def cascade_from(self, roots, rows, unlink):
        """The rows that the database's own cascades would take with these, sparing t0's others."""
        gone = {("t0", root) for root in roots}
        keys = [k for k in self.keys if k.action == "cascade" and k.child not in {"t0", *unlink}]
        while more := {
            (key.child, id_)
            for key in keys
            for id_, row in rows[key.child].items()
            if (key.parent, row[key.columns[0]]) in gone and (key.child, id_) not in gone
        }:
            gone |= more
        return gone


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pass_and_its_restore(platform, seed):
    db = platform.create_database("site")
    graph = Graph(seed, db, platform.layout.dialect == "sqlite")
    before, unlink = graph.dump(), graph.choose_unlinks()
    keys = {"cascade": True, "unlink": unlink, "batch": graph.rng.choice([1, 3, 100])}
    configure(platform, database=db.url, table="t0", batch_pause="0s", **keys)

    plan, run = platform.run("old", "--dry-run"), platform.run("old")

    after = graph.dump()
    gone = {(table, id_) for table in before for id_ in before[table].keys() - after[table].keys()}
    roots = before["t0"].keys() - after["t0"].keys()
    assert all("chained" in error["error"] for error in run.errors) and run.outcome != "failed", run
    assert {before["t0"][root]["at"] for root in roots} <= {OLD}
    assert gone == graph.cascade_from(roots, before, unlink)
    for table, rows in after.items():
        for id_, row in rows.items():
            expected = dict(before[table][id_])
            for key in graph.keys:
                if key.child == table and (key.parent, expected[key.columns[0]]) in gone:
                    assert table in unlink
                    expected |= dict.fromkeys(key.columns)
            assert row == expected

    lost = Counter(table for table, _ in gone)
    for table in graph.reached(unlink):
        assert plan.report["tables"][table]["eligible"] == lost[table]
        assert run.report["tables"][table]["deleted"] == lost[table]
    old = sum(row["at"] == OLD for row in before["t0"].values())
    assert len(roots) + sum(run.report["kept"].values()) == old
    assert platform.run("old").report["deleted"] == 0

    if roots:
        assert counts(restore(platform)) == {"restored": len(roots)}
        assert graph.dump() == before
        assert counts(restore(platform)) == {"present": len(roots)}
