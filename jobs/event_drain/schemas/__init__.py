"""The folder of JSON Schemas. References resolve among its files, and never over the network."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

import jsonschema_rs

from sweeper import PassFailed, SweeperError, read_text

from .checker import Checker
from .costs import quick_sizes
from .keywords import TYPES, mistakes
from .subschemas import Subschema, children
from .validation import BASE, SchemaSet

# A run's reason has room for about this many.
_MISTAKES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Validator:
    """One compiled schema."""

    file: str
    is_valid: Callable[[Any], bool]
    quick_up_to: int  # the longest payload, in bytes, that `is_valid` is sure to check quickly
    quick_by_depth: list[int]  # the same for a recursive schema, by how deep the payload nests


class Schemas:
    """A folder's schemas, read by each pass. A broken one fails the pass, and blames no event."""

    def __init__(self, folder: Path | None, formats: bool) -> None:
        try:
            texts = _read(folder) if folder else ()
            self.validators, folders = _compile(texts, formats)
        except (SweeperError, OSError) as error:
            raise PassFailed(f"the schemas in {folder} cannot be used: {error}") from None
        self.checker = Checker(*folders)
        self.digest = hashlib.sha256(repr(texts).encode()).hexdigest()
        self._found: dict[tuple[object, object], Validator | None] = {}

    def find(self, type: object, version: object) -> Validator | None:
        try:
            return self._found[type, version]
        except KeyError:
            found = self.validators.get(f"{type}.v{version}") or self.validators.get(str(type))
            if len(self._found) < 10_000:
                self._found[type, version] = found
            return found

    def missing(self) -> list[str]:
        """The files that were looked for and are not there."""
        types = {str(type) for (type, _), found in self._found.items() if found is None}
        return sorted(f"{quote(type[:200], safe='', errors='replace')}.json" for type in types)


def _read(folder: Path) -> tuple[tuple[str, str], ...]:
    if not folder.is_dir():  # with no schemas, every event would pass
        raise SweeperError("it is not a folder")
    names = (path.relative_to(folder) for path in folder.rglob("*.[jJ][sS][oO][nN]"))
    # Editors, macOS and Kubernetes' mounts all leave hidden files.
    visible = sorted(n for n in names if not any(part.startswith(".") for part in n.parts))
    return tuple((name.as_posix(), read_text(folder / name)) for name in visible)


@lru_cache(maxsize=8)
def _compile(
    texts: tuple[tuple[str, str], ...], formats: bool
) -> tuple[Mapping[str, Validator], tuple[SchemaSet, SchemaSet]]:
    """A validator for each top-level file, by event type; and the schemas for the `Checker`."""
    documents = {name: _parse(name, text) for name, text in texts}
    folder = SchemaSet(_addresses(documents), formats)
    validators = {}
    found: list[str] = []
    for name in (name for name in documents if "/" not in name):
        try:
            is_valid = folder.validator(name).is_valid
            schema = Subschema.root(folder, name)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise SweeperError(f"{name}#{_describe_error(error)}") from None
        found += mistakes(schema)
        validator = Validator(name, is_valid, *quick_sizes(schema))
        validators[unquote(name[: -len(".json")])] = validator
    if found := list(dict.fromkeys(found)):
        if (more := len(found) - _MISTAKES_SHOWN) > 0:
            found[_MISTAKES_SHOWN:] = [f"and {more} more"]
        raise SweeperError("; ".join(found))
    # These look into a branch, so they would not mean the same with the branch wrapped.
    if any(re.search(r'"unevaluated(Items|Properties)"|/(any|one)Of/', text) for _, text in texts):
        return validators, (folder, folder)
    return validators, (folder, SchemaSet(_addresses(_wrap_branches(documents)), formats))


def _wrap_branches(documents: Mapping[str, Any]) -> Mapping[str, Any]:
    """Copies in which each branch of an `anyOf` or a `oneOf` fails with a single error.

    The validator reports such a keyword with every error of every branch, of which recursion makes
    exponentially many. A branch inside two `not`s means the same, and is only asked if it fits.
    """
    copies = deepcopy(documents)
    waiting = list(copies.values())
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            waiting += [each for word, value in part.items() for _, each in children(word, value)]
            for word in ("anyOf", "oneOf"):
                if isinstance(part.get(word), list):
                    part[word] = [{"not": {"not": branch}} for branch in part[word]]
    return copies


def _describe_error(error: Any) -> str:
    """Where a schema is wrong, and how. Of a bad `type`, the validator only says "anyOf"."""
    path = list(getattr(error, "instance_path", []))
    problem = str(error).splitlines()[0]
    if path[-1:] == ["type"] and "'anyOf'" in problem:
        problem = f"{json.dumps(error.instance, default=str)} is not one of {', '.join(TYPES)}"
    return f"{''.join(f'/{part}' for part in path)}: {problem}"


def _parse(name: str, text: str) -> Any:
    try:
        document = json.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise SweeperError(f"{name} is not JSON: {error}") from None
    if not isinstance(document, dict | bool):
        raise SweeperError(f"{name} is not a schema, which is a JSON object")
    return document


def _addresses(documents: Mapping[str, Any]) -> dict[str, Any]:
    """Each file under its path, under its `$id`, and by its path from any other file's `$id`."""
    ids = {
        urljoin(BASE + name, declared).rstrip("#"): document
        for name, document in documents.items()
        if isinstance(document, dict)
        and isinstance(declared := document.get("$id", document.get("id")), str)
    }
    bases = {BASE, *(urljoin(uri, ".") for uri in ids)}
    paths = {base + name: doc for base in bases for name, doc in documents.items()}
    return paths | ids | {BASE + name: doc for name, doc in documents.items()}
