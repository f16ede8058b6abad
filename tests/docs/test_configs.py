"""The manual's configs load, and its keys are the real ones."""

import re
import sys
import tomllib
from importlib.metadata import entry_points

import msgspec
import pytest
import tomli_w
import yaml
from msgspec import inspect

from sweeper.config.api import ApiToken, Webhook, load_callers
from sweeper.config.channels import Channel, load_channels
from sweeper.config.duration import Duration
from sweeper.config.file import SECTIONS, ConfigFile
from sweeper.config.fleet import DIRECTORY_TABLES, FleetSettings
from sweeper.config.jobs import DestructiveSettings, JobSettings
from sweeper.config.sinks import SinkSettings
from sweeper.config.size import Size
from sweeper.config.state import StateSettings
from sweeper.kind import installed_kinds
from sweeper.loader import load_jobs
from tests.docs.pages import PAGES, page
from tests.support.docs import write_files

KINDS = {point.name: point.load().settings for point in entry_points(group="sweeper.jobs")}
ENVIRONMENT = {
    "APPS_URL": "https://apps.example",
    "SLACK_WEBHOOK_URL": "https://slack.example/services/T0/B0/x",
    "STATUS_URL": "https://status.example",
    "PLATFORM_URL": "postgresql://app@db/platform",
    "QUEUE_URL": "postgresql://app@db/queue",
    "DB": "sqlite:///airflow.db",
}


def configs(page):
    values = [yaml.safe_load(block) for block in page.blocks("yaml")]
    texts = page.blocks("toml") + [value["config"] for value in values if "config" in value]
    return [text for text in texts if not text.startswith("[project")]


def completed(fragment):
    """With the fleet, the sink and the job that a fragment may take for granted."""
    whole = {"fleet": {"directory": "sqlite:///d.db"}, "sinks": {"lake": {"url": "lake"}}}
    triggered = [webhook["job"] for webhook in fragment.get("webhooks", {}).values()]
    whole["jobs"] = {job: {"hook": {"url": "https://apps.example"}} for job in triggered}
    return fragment | {name: table | fragment.get(name, {}) for name, table in whole.items()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the configs refer to. The modules that they import are forgotten afterwards."""
    (tmp_path / "schemas").mkdir()
    (tmp_path / "maintenance.py").write_text("def retry_deliveries(body): ...")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if configs(page)], ids=str)
def test_every_config_loads(page, folder, monkeypatch):
    write_files(page.path, folder)
    for text in configs(page):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, ENVIRONMENT.get(name, f"{name}-0123456789abcdef"))
        (path := folder / "block.toml").write_text(tomli_w.dumps(completed(tomllib.loads(text))))
        file = ConfigFile(path)

        file.state(), load_callers(file), load_channels(file)
        assert list(load_jobs(file)) == file.names("jobs")


def keys(settings):
    """Its keys, and those of the tables within it."""
    found, waiting = set(), [inspect.type_info(settings)]
    while waiting:
        each = waiting.pop()
        fields = getattr(each, "fields", ())
        found |= {field.encode_name for field in fields}
        waiting += [field.type for field in fields] + list(getattr(each, "types", ()))
        waiting += [getattr(each, a) for a in ("item_type", "value_type") if hasattr(each, a)]
    return found


def test_every_key_is_on_its_page():
    common = page("configuration").names
    guarded = common | page("approvals").names
    specs = [*DIRECTORY_TABLES, *(s for kind in installed_kinds() for s in kind.load().tables)]
    tables = {name for spec in specs for name in (spec.name, *spec.columns)}
    assert {*SECTIONS, *tables} - common == set()
    for settings in (StateSettings, FleetSettings, JobSettings, ApiToken, Webhook):
        assert keys(settings) - common == set()
    assert keys(DestructiveSettings) - guarded == set()
    assert keys(SinkSettings) - page("sinks").names == set()
    assert keys(Channel) - page("incidents").names == set()
    for kind, settings in KINDS.items():
        assert keys(settings) - guarded - page(f"jobs/{kind}").names == set(), kind


def test_the_stated_defaults_are_the_real_ones():
    owners = [(f"jobs/{kind}", settings) for kind, settings in KINDS.items()]
    owners += [("configuration", s) for s in (StateSettings, JobSettings, DestructiveSettings)]
    owners += [("approvals", DestructiveSettings), ("sinks", SinkSettings)]
    compared = 0
    for name, settings in owners:
        stated = dict(re.findall(r"^\| `(\w+)` \| `?(\d[\w.]*)`? \|", page(name).prose, re.M))
        for field in msgspec.structs.fields(settings):
            if text := stated.get(field.name):
                sort = type(field.default)
                parse = sort.parse if issubclass(sort, Duration | Size) else sort
                assert parse(text) == field.default, f"{name}: {field.name}"
                compared += 1
    assert compared > 25
