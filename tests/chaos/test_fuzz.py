"""Seeded noise into each parser of our own. Only a value or a clear error of ours may come out."""

import dis
import gzip
import io
import json
import os
import re
import sqlite3
import tarfile
from pathlib import Path, PurePosixPath

import httpx
import pytest
from psycopg.conninfo import conninfo_to_dict

from sweeper import Damaged, SweeperError, net
from sweeper.config.duration import LONGEST, Duration
from sweeper.config.interpolation import interpolate
from sweeper.config.size import Size
from sweeper.config.urls import DatabaseUrl, check_http_url, fill_path, fill_url
from sweeper.db import dialects
from sweeper.db.sql import bare
from sweeper.db.table_info import quoted, split_name
from sweeper_jobs.file_archive import objects
from sweeper_jobs.retention import records
from sweeper_jobs.scope_migration.statements import split

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ODD = [*" \t\n\0.,;:/\\@?#&=%{}$'\"`[]()-*é٣\xa0\U0001f600\udcff", "..", "%2F", "a", "0", "9" * 30]
REFUSED = object()


class Fuzzer:
    def __init__(self, random, rounds):
        self.random = random
        self.rounds = range(rounds)

    def text(self, words="", most=8):
        """Mostly the grammar's own words, since pure noise is refused at the first character."""
        pick, words = self.random.choice, words.split() or ODD
        count = self.random.randint(0, most)
        return "".join(pick(words if self.random.random() < 0.8 else ODD) for _ in range(count))

    def damage(self, data, words):
        data = bytearray(data)
        for _ in range(self.random.randint(1, 3)):
            at, new = self.random.randrange(len(data) + 1), self.random.choice(words)
            new = self.random.choice([new, new, self.random.randbytes(1), b""])
            data[at : at + self.random.choice([len(new), len(new), 0, 9, len(data)])] = new
        return bytes(data)


@pytest.fixture
def fuzz(chaos, request, monkeypatch):
    for module in ("interpolation", "urls"):  # or later tests would find the noise masked
        monkeypatch.setattr(f"sweeper.config.{module}.conceal", lambda secret: None)
    return Fuzzer(chaos.random(request.node.name), 30_000 if chaos.long else 3000)


def attempt(parse, *given, ours=SweeperError):
    """A `ValueError` is how a setting is refused, but it must be one that we worded."""
    try:
        return parse(*given)
    except Exception as error:
        deepest = error.__traceback__
        while deepest.tb_next:
            deepest = deepest.tb_next
        frame = deepest.tb_frame
        worded = frame.f_code.co_code[deepest.tb_lasti] == dis.opmap["RAISE_VARARGS"]
        if isinstance(error, ours) and worded and frame.f_globals["__name__"].startswith("sweeper"):
            return REFUSED
        error.add_note(f"given {given!r}")
        raise


def test_noise_as_a_duration_or_size_is_parsed_or_refused(fuzz):
    for _ in fuzz.rounds:
        text = fuzz.text("1 30 0.5 999999999999999 ms s m M h days w e -", most=4)
        if (duration := attempt(Duration.parse, text, ours=ValueError)) is not REFUSED:
            assert Duration() <= duration <= LONGEST
            assert Duration.parse(str(duration)) == duration
        text = fuzz.text("1 30 0.5 99999999999999999999 b kB MiB TB e -", most=3)
        if (size := attempt(Size.parse, text, ours=ValueError)) is not REFUSED:
            assert Size.parse(str(size)) == pytest.approx(size, rel=0.05)


def test_noise_in_retry_after_still_gives_a_number(fuzz):
    date = b"Fri, 31 Dec 1999 23:59:59 +0000"
    for _ in fuzz.rounds:
        text = fuzz.damage(date, [b"9" * 30, b"-", b" ", b":", b"0"]).decode("latin-1")
        assert isinstance(attempt(net._seconds, text), int | float)


def test_noise_in_config_references_is_expanded_or_refused(fuzz, tmp_path, monkeypatch):
    (tmp_path / "f").write_text("${UNSET}")
    monkeypatch.delenv("UNSET", raising=False)
    for _ in fuzz.rounds:
        monkeypatch.setenv("V", value := fuzz.text("${V} ${UNSET} x").replace("\0", ""))
        text = fuzz.text("${ ${V} ${V:- ${UNSET:- $${ } } ${file:f} x://u: @h")
        attempt(interpolate, text, tmp_path)
        # A value is never read as a reference, and as a password it never moves the host.
        assert attempt(interpolate, "${V}", tmp_path) in (REFUSED, value.rstrip("\n"))
        url = attempt(interpolate, "postgresql://u:${V}@db/x", tmp_path)
        if url is not REFUSED:
            url = DatabaseUrl.parse(url, tmp_path)
            assert (url.address, url.password or "") == ("postgresql://u@db/x", value.rstrip("\n"))


def test_noise_as_a_url_is_parsed_or_refused(fuzz):
    for _ in fuzz.rounds:
        rest = fuzz.text("u : @ db :5432 / ? password= sslmode= & [::1] {v} %ff")
        for scheme in ("postgresql://", "sqlite://", "sqlite:///", ""):
            attempt(DatabaseUrl.parse, scheme + rest, Path("/srv"), ours=ValueError)
        attempt(check_http_url, "https://" + rest, ours=ValueError)
        password = "SECRET" + fuzz.text("a ? = @ / x=") + "SECRET"
        text = f"postgresql://u:{password}@db/x" + fuzz.random.choice(["", "?sslmode=require"])
        assert "SECRET" not in str(attempt(DatabaseUrl.parse, text, Path(), ours=ValueError)), text


def test_a_value_never_leads_a_template_to_another_host_or_folder(fuzz):
    for _ in fuzz.rounds:
        value = fuzz.text("a b . .. - other.example host= ?x=", most=4)

        def filled(template, fill=fill_url, value=value):
            result = attempt(fill, template, {"v": value})
            return [] if result is REFUSED else [result]

        for url in map(httpx.URL, filled("https://{v}.apps.example/")):
            assert re.fullmatch(rb"[\w-]+\.apps\.example", url.raw_host)
        for url in map(httpx.URL, filled("https://{v}@app.example/s/{v}/go?v={v}")):
            assert (url.host, url.raw_path.count(b"/")) == ("app.example", 3)
            assert dict(url.params) == {"v": value}
        for text in filled("postgresql://u:p@db/{v}"):
            found = conninfo_to_dict(DatabaseUrl.parse(text, Path()).address)
            assert found == {"user": "u", "host": "db", "dbname": value}
        for text in filled("sqlite:///scopes/{v}"):  # nor to the file of another value
            url = attempt(DatabaseUrl.parse, text, Path("/srv"), ours=ValueError)
            assert url is REFUSED or url.address == f"/srv/scopes/{value}"
        for path in filled("/srv/{v}/files", fill_path):
            assert Path(os.path.normpath(path)).parts == ("/", "srv", value, "files")


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_sql_is_split_only_between_its_statements(fuzz, dialect):
    syntax = dialects.named(dialect).syntax
    words = "; ; ' \" -- /* */ $$ $a$ E' ( ) \\ BEGIN END ATOMIC COMMIT"
    for _ in fuzz.rounds:
        noise = fuzz.text(words + " CREATE TRIGGER", most=12)
        attempt(split, noise, syntax)
        attempt(split, " ".join(fuzz.text(words, most=1) for _ in range(8)), syntax)
        attempt(bare, noise)
        attempt(split_name, noise)

        inner = "x" + noise.replace("\0", "").replace("\udcff", "")
        assert split_name(quoted(inner, inner)) == (inner, inner)
        string = "'" + inner.replace("'", "''") + "'"
        forms = [string, f"1 AS {quoted(inner)}", "1 --" + inner.replace("\n", "") + "\n+ 1"]
        if dialect == "postgresql":
            forms += [f"$q${inner}$q$", "E" + string.replace("\\", "\\\\")]
        statements = [f"SELECT {fuzz.random.choice(forms)}" for _ in range(3)]
        assert [s.text for s in split(";\n".join(statements), syntax)] == statements
        assert bare(";".join(statements)).count(";") == 2
        if dialect == "sqlite":
            assert all(sqlite3.complete_statement(f"{statement};") for statement in statements)


def rows_archive():
    table = records.Layout(None, "t", {"id": "integer", "v": "blob"}, ["id"])
    header = records.Header(1, "job", "run", "store", None, "sqlite", 2, table, {"c": table}, "v")
    row = {"id": 1, "v": {"hex": "00"}}
    lines = [records.Record(row, {"c": [row]}), records.Record({"id": 2, "v": {"float": "inf"}})]
    return records.compress([header, *lines])


def file_archive():
    own = objects.Permissions(0o640, 1, 1)
    header = objects.FileHeader(PurePosixPath("a/b"), "owner", "scope", 700, 10**18 + 1, own)
    objects.write(target := io.BytesIO(), header, [b"x" * 700])
    return target.getvalue()


def read_rows(data):
    header, found = records.read([data])
    return [(header.table.key_of(record), records.as_typed(header, record)) for record in found]


def read_file(data):
    header, content = objects.read(iter([data[:100], data[100:]]))
    assert isinstance(header.owner, str)
    assert isinstance(header.scope_id, str | None)
    return header, b"".join(content)


@pytest.mark.parametrize(("make", "read"), [(rows_archive, read_rows), (file_archive, read_file)])
def test_a_damaged_archive_is_refused_or_reads_as_it_was_written(fuzz, make, read):
    words = [b"null", b"[", b"{}", b'"', b"1234567", b"1e99999", b"NaN", b"-", b"\n", b"\xff", b"9"]
    whole = make()
    written, plain = read(whole), gzip.decompress(whole)
    for _ in fuzz.rounds[::3]:
        assert attempt(read, fuzz.damage(whole, words), ours=Damaged) in (REFUSED, written)
        # Damage from before the checksum was made reaches the format beneath.
        attempt(read, gzip.compress(fuzz.damage(plain, words), 1), ours=Damaged)


def test_a_file_archive_with_headers_that_we_never_write_is_refused(fuzz):
    values = [None, 1, "a", [], {}]
    for _ in fuzz.rounds[::10]:
        about = json.dumps({name: fuzz.random.choice(values) for name in ("owner", "scope")})
        member = tarfile.TarInfo(fuzz.text("a / ..") or "a")
        member.pax_headers = {
            "comment": fuzz.random.choice([about, about, "[" * 5000, fuzz.text()]),
            "mtime": fuzz.text("1 . e 99 - NaN Inf", most=3),
        }
        attempt(read_file, gzip.compress(member.tobuf() + bytes(1024), 1), ours=Damaged)
