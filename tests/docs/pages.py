"""The manual's pages, and their parts."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.docs import BLOCK, DOCS

ROOT = DOCS.parent


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def prose(self):
        return BLOCK.sub("", self.path.read_text())

    @cached_property
    def spans(self):
        """The code within its sentences and tables."""
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def names(self):
        return {word for span in self.spans for word in re.findall(r"[\w-]+", span)}

    def blocks(self, *languages):
        found = BLOCK.findall(self.path.read_text())
        return [text for language, _, text in found if language in languages]


def page(name):
    return Page(DOCS / f"{name}.md")


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])]
