"""The templates, and the filters with which they put values into words."""

from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from sweeper.config.spans import relative, span
from sweeper.console import charts, reports
from sweeper.plain import instant
from sweeper.redaction import redact
from sweeper.service.types import Node
from sweeper.words import counted

if TYPE_CHECKING:
    from jinja2 import Environment

_DEEPEST = 6
_FIRST_WORDS = (
    "a all approval cancelled it its legal no nothing open run say the there this too units"
)
_TONES = {
    "good": "ok approved spent done accepted adopted on",
    "warn": "partial blocked interrupted open pending paused withdrawn expired conflict",
    "bad": "failed lost rejected refused",
    "busy": "queued running",
    "plan": "planned plan",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


class Link(str):
    """An address. Masking would break it, as when a password is also the path prefix."""


@cache
def templates() -> "Environment":
    import jinja2  # only once someone looks, since most workers are never visited

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sweeper.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        instant=instant,
        utc=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        relative=lambda moment: relative(moment, datetime.now(UTC)),
        span=lambda length: span(max(0, length.total_seconds())),
        tone=lambda word: _TONE_OF.get(word, "plain"),
        number=_number,
        counted=partial(counted, digits=","),
        percent=_percent,
        sentence=_sentence,
        tables=reports.tables,
        chart=charts.chart,
        nested=_nested,
    )
    environment.tests["time"] = lambda value: isinstance(value, datetime)
    return environment


def _shown(value: object) -> object:
    """No page has a secret. What a macro made is markup, and has been through here already."""
    if value is None:
        return ""
    return value if isinstance(value, Link) or hasattr(value, "__html__") else redact(str(value))


def _number(value: float | None) -> str:
    return "\N{EM DASH}" if value is None else f"{round(value, 2):,}"


def _percent(part: int, whole: int) -> str:
    """It says 0% or 100% only where that is exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    share = 100 * part / whole
    return "under 1%" if share < 1 else f"{min(round(share), 99)}%"


def _sentence(text: str) -> str:
    """A message for the terminal as a sentence. A name at its start keeps its case."""
    is_word = text.partition(" ")[0] in _FIRST_WORDS.split()
    return (text[0].upper() + text[1:] if is_word else text).rstrip(".") + "."


def _nested(nodes: list[Node]) -> list[Any]:
    """A depth-first list as pairs of a node and those under it. A long chain stops moving right."""
    levels: list[list[Any]] = [[]]
    for node in nodes:
        del levels[min(node.depth, _DEEPEST) + 1 :]
        under: list[Any] = []
        levels[-1].append((node, under))
        levels.append(under)
    return levels[0]
