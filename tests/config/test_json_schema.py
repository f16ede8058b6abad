"""The schema for editors agrees with the code that reads the config."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from sweeper.config.file import SECTIONS
from sweeper.demo.parts import PARTS
from sweeper.demo.tour import CONFIG
from tests.support.process import invoke

ROOT = Path(__file__).parents[2]
COMMITTED = ROOT / "examples/sweeper.schema.json"
DRAIN = '[jobs.event-drain]\nsink = "lake"\n'


@pytest.fixture(scope="module")
def errors():
    validator = Draft7Validator(json.loads(COMMITTED.read_text()))
    return lambda text: list(validator.iter_errors(tomllib.loads(text)))


def test_the_committed_schema_is_what_the_command_prints():
    printed = invoke("schema")

    assert printed.stdout == COMMITTED.read_text(), "run `make generate`"
    Draft7Validator.check_schema(printed.json)
    assert tuple(printed.json["properties"]) == SECTIONS


def test_the_schema_accepts_the_demo_the_examples_and_the_kinds_pages(errors):
    configs = [CONFIG + "".join(part.config for part in PARTS)]
    configs += [path.read_text() for path in ROOT.glob("examples/*.toml")]
    for page in ROOT.glob("docs/jobs/*.md"):
        configs += re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.M | re.S)[:1]

    assert len(configs) > 10
    for text in configs:
        assert errors(text) == [], text


def test_the_schema_accepts_references_and_unknown_kinds(errors):
    for text in [
        DRAIN + 'batch = "${BATCH}"\nmax_share = "0.${TENTHS}"\nformats = "${STRICT:-true}"',
        DRAIN + 'mode = "${MODE}"\nevery = "${EVERY}"\nbudget = "7 Days"\nheadroom = 0',
        '[jobs.reap]\nkind = "event-drain"\nsink = "lake"',
        '[jobs.mine]\nkind = "my.module:kind"\nanything = 1',
        '[state]\nlease = "5s"',
    ]:
        assert errors(text) == [], text


def test_the_schema_points_at_a_mistake(errors):
    for text, place in [
        ("[job.x]", ""),
        ('[jobs."a/b"]\nkind = "reap"', "jobs"),
        ("[jobs.event-drian]", "jobs/event-drian"),
        ('[jobs.x]\nkind = "event-drian"', "jobs/x/kind"),
        ('[jobs.x]\nkind = "reap"\nsink = "lake"', "jobs/x"),
        ("[jobs.event-drain]", "jobs/event-drain"),
        (DRAIN + 'evry = "1m"', "jobs/event-drain"),
        (DRAIN + "batch = 0", "jobs/event-drain/batch"),
        (DRAIN + 'batch = "many"', "jobs/event-drain/batch"),
        (DRAIN + 'every = "30"', "jobs/event-drain/every"),
        (DRAIN + 'mode = "plann"', "jobs/event-drain/mode"),
        ('[api.tokens]\nci = { token = "x", role = "root" }', "api/tokens/ci/role"),
    ]:
        assert ["/".join(error.absolute_path) for error in errors(text)] == [place], text
