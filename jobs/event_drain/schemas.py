"""The folder of JSON Schemas. References resolve among its files, and never over the network."""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

import jsonschema_rs

from sweeper import PassFailed, SweeperError, read_text

from .keywords import misspelt

_BASE = "file:///schemas/"

_TYPES = "string, number, integer, boolean, object, array or null"
Validator = Any


class Schemas:
    """Read afresh by each pass. A broken schema fails the pass: it is no event's fault."""

    def __init__(self, folder: Path | None, formats: bool) -> None:
        try:
            texts = _read(folder) if folder else ()
            self.validators = _compile(texts, formats)
        except (SweeperError, OSError) as error:
            raise PassFailed(f"the schemas in {folder} cannot be used: {error}") from None
        self.digest = hashlib.sha256(repr(texts).encode()).hexdigest()
        self._found: dict[tuple[object, object], Validator] = {}

    def find(self, type: object, version: object) -> Validator | None:
        try:
            return self._found[type, version]
        except KeyError:
            found = self.validators.get(f"{type}.v{version}") or self.validators.get(str(type))
            if len(self._found) < 10_000:
                self._found[type, version] = found
            return found

    def wanted(self) -> list[str]:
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
def _compile(texts: tuple[tuple[str, str], ...], formats: bool) -> Mapping[str, Validator]:
    """A validator for each file at the top of the folder, by its type."""
    documents = {name: _parse(name, text) for name, text in texts}
    known = _addresses(documents)

    def retrieve(uri: str) -> Any:
        if unquote(uri) not in known:
            raise LookupError("it is not among the schemas, and nothing is fetched from elsewhere")
        return known[unquote(uri)]

    validators = {}
    for name, document in documents.items():
        if "/" not in name:
            try:
                validators[unquote(name[: -len(".json")])] = jsonschema_rs.validator_for(
                    document,
                    validate_formats=formats,
                    retriever=retrieve,
                    base_uri=_BASE + quote(name),
                )
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                raise SweeperError(f"{name}#{_flaw(error)}") from None
    mistakes = [
        f"{name}#{path} is no keyword, and checks nothing; did you mean {meant!r}?"
        for name, document in documents.items()
        for path, meant in misspelt(document)
    ]
    if mistakes:
        raise SweeperError(f"{' '.join(mistakes)} Begin a key of your own with x-")
    return validators


def _flaw(error: Any) -> str:
    """Where a schema is wrong, and how. Of a bad `type`, the validator only says "anyOf"."""
    path = list(getattr(error, "instance_path", []))
    problem = str(error).splitlines()[0]
    if path[-1:] == ["type"] and "'anyOf'" in problem:
        problem = f"{json.dumps(error.instance, default=str)} is not one of {_TYPES}"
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
        urljoin(_BASE + name, declared).rstrip("#"): document
        for name, document in documents.items()
        if isinstance(document, dict)
        and isinstance(declared := document.get("$id", document.get("id")), str)
    }
    bases = {_BASE, *(urljoin(uri, ".") for uri in ids)}
    return {base + name: doc for base in bases for name, doc in documents.items()} | ids
