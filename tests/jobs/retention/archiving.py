"""A table of old exports with their parts, and a job that archives it."""

import gzip
import json

from tests.support.platform import Run

OLD = "2020-01-01T00:00:00Z"


class Site:
    def __init__(self, platform, rows=4, columns="", **settings):
        self.platform = platform
        self.db = platform.create_database("site")
        self.sql = self.db.execute
        self.sqlite = platform.layout.dialect == "sqlite"
        self.sql(f"create table exports(id integer primary key, at text, v text {columns})")
        self.sql("create table parts(id integer primary key, e integer references exports, v text)")
        for n in range(1, rows + 1):
            self.add(n)
        configure(platform, **{"database": self.db.url, "children": ["parts"]} | settings)

    def add(self, n, v=None):
        self.sql("insert into exports(id, at, v) values(:n, :at, :v)", n=n, at=OLD, v=v or f"v{n}")
        self.sql("insert into parts values(:n, :n, 'part')", n=n)

    def trigger(self, name, event, body):
        """A row trigger, such as `after delete on exports`, with statements that end in `;`."""
        head = f"create trigger {name} {event} for each row"
        if self.sqlite:
            self.sql(f"{head} begin {body} end")
            return
        function = f"function {name}() returns trigger language plpgsql"
        self.sql(f"create {function} as $$ begin {body} return coalesce(new, old); end $$")
        self.sql(f"{head} execute function {name}()")

    def dump(self, db=None):
        return [(db or self.db).execute(f"select * from {t} order by 1") for t in TABLES]

    def ids(self):
        return [row[0] for row in self.dump()[0]]


TABLES = ("exports", "parts")


def configure(platform, **settings):
    usual = {"table": "exports", "age_column": "at", "retain": "30d", "archive": "lake"}
    platform.configure("old", kind="retention", mode="on", **usual | settings)


def sweep(platform):
    run = platform.run("old")
    assert run.code == 0, run
    return run.report["deleted"]


def restore(platform, *flags):
    result = platform.sweeper("archive", "restore", "old", "--json", *(flags or ["--all"]))
    assert result.stdout, result.stderr
    return Run(result.lines[-1], result)


def counts(run):
    """The report's counts that are not zero."""
    names = ("restored", "present", "differing", "altered", "superseded", "failed")
    return {name: run.report[name] for name in names if run.report.get(name)}


def objects(platform):
    return sorted((platform.root / "lake").glob("old/dt=*/*.gz"))


def versions(platform):
    lines = (gzip.decompress(path.read_bytes()).splitlines() for path in objects(platform))
    return [json.loads(header)["sweeper_archive"] for header, *_ in lines]


def lose_state(platform):
    platform.config["state"]["url"] = platform.create_database("new-state").url
