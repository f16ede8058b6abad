"""Runs `sweeper init`, and does with its file what a user would."""

import re
import tomllib
from datetime import UTC, datetime, timedelta

from tests.support.process import invoke


def own_database(platform, script):
    """`{old}` and `{new}` are times 400 days and one day ago; `{old_s}` and `{new_s}`, numbers."""
    now = datetime.now(UTC).replace(microsecond=0)
    for name, days in {"old": 400, "new": 1}.items():
        moment = now - timedelta(days=days)
        script = script.replace(f"{{{name}}}", str(moment))
        script = script.replace(f"{{{name}_s}}", f"{moment.timestamp():.0f}")
    database = platform.create_database("app")
    for statement in script.split(";"):
        database.execute(statement)
    return database


def init(platform, url):
    """The file, and the jobs in it that are not commented out."""
    path = platform.root / "first.toml"
    result = invoke("init", url, "-c", path)
    assert result.code == 0, result.stderr
    return path, tomllib.loads(path.read_text()).get("jobs", {})


def uncomment(path):
    """Uncomment every section that has a question. Returns all the jobs."""
    sections = path.read_text().split("\n\n")
    sections = [re.sub(r"(?m)^# ", "", s) if "# # Question:" in s else s for s in sections]
    path.write_text("\n\n".join(sections))
    return tomllib.loads(path.read_text())["jobs"]


def plan(path):
    result = invoke("-c", path, "run", "--all", "--json")
    assert result.code == 0, result.stdout + result.stderr
    assert {run["outcome"] for run in result.lines} == {"planned"}
    doctor = invoke("-c", path, "doctor")
    assert doctor.code == 0, doctor.stdout
    return {run["job"]: run["report"] for run in result.lines}


def switch_on(path):
    path.write_text(path.read_text().replace('mode = "plan"', 'mode = "on"'))
    result = invoke("-c", path, "run", "--all", "--json")
    assert result.code == 0, result.stdout + result.stderr
    return {run["job"]: run["report"] for run in result.lines}
