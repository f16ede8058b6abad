"""Writes the first config as commented TOML."""

import json
import re
import textwrap
from collections.abc import Sequence

from sweeper.config.section import SinkName
from sweeper.config.urls import DatabaseUrl
from sweeper.redaction import sounds_secret
from sweeper.scaffold.tenants import Tenants
from sweeper.toolkit.suggestion import Proposal, Suggestion

_PREAMBLE = """\
# Written by `sweeper init`, with the evidence for each job above it. A job only plans: it reports
# what it would do and changes nothing. Remove those that you do not want. One that is commented
# out waits for your answer to its question; then take the first "# " off each of its lines.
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


def config(
    url: str, tenants: Tenants | None, jobs: dict[str, Proposal], left_out: Sequence[str]
) -> str:
    """The whole file. `url` comes from `without_secrets`."""
    sections = [_PREAMBLE]
    if tenants:
        sections.append(_section(f"[fleet]\ndirectory = {_string(url)}\n", tenants.fleet))
    values = [value for job in jobs.values() for value, _ in job.suggestion.keys.values()]
    for sink in sorted({value for value in values if isinstance(value, SinkName)}):
        comment = _comment("A folder beside this file. It may also be s3://, gs:// or az://.")
        sections.append(f"[sinks.{sink}]\n{comment}url = {_toml(sink)}\n")
    sections += [_job(url, name, job) for name, job in jobs.items()]
    sections.append("".join(_comment(f"Left out: {line}") for line in left_out))
    return "\n".join(filter(None, sections))


def check(suggestion: Suggestion) -> None:
    """Raise UnicodeError if one of its values cannot be written in TOML."""
    _section("", suggestion)


def _job(url: str, name: str, job: Proposal) -> str:
    head = f'[jobs.{name}]\nkind = {_toml(job.kind)}\nmode = "plan"\n'
    if not job.for_each_tenant:
        head += f"database = {_string(url)}\n"
    return _section(f"{head}table = {_toml(job.table)}\n", job.suggestion)


def _section(head: str, suggestion: Suggestion) -> str:
    """A TOML table under its evidence. It is commented out if it has a question."""
    remarks = [
        suggestion.summary,
        *(f"Evidence: {fact}" for fact in suggestion.evidence),
        *(f"Question: {question}" for question in suggestion.questions),
    ]
    text = "".join(map(_comment, remarks)) + head
    for key, (value, comment) in suggestion.keys.items():
        text += f"{_comment(comment)}{key} = {_toml(value)}\n"
    return re.sub(r"(?m)^(?=.)", "# ", text) if suggestion.questions else text


def without_secrets(url: DatabaseUrl) -> tuple[str, list[str]]:
    """The URL as the file holds it, and the variables that must be given its secrets."""
    variables: list[str] = []

    def reference(name: str) -> str:
        variables.append(f"DATABASE_{name.upper()}")
        return f"${{{variables[-1]}}}"

    def option(found: re.Match[str]) -> str:
        secret = sounds_secret(found[1]) and found[1] not in ("sslkey", "passfile")  # paths
        return f"{found[1]}={reference(found[1])}" if secret else found[0]

    text = _uninterpolated(str(url))
    if url.file:
        return text, variables
    if url.password:
        login = rf"://\1:{reference('password')}@"
        text = re.sub(r"://(?:([^@/?]*)@)?", login, text, count=1)
    return re.sub(r"(?<=[?&])(\w+)=[^&]*", option, text), variables


def _comment(text: str) -> str:
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, 96))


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
    """Escape what the config would read as an environment variable."""
    return text.replace("${", "$${")
