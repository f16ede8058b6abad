"""Walks a schema: its nested subschemas, and the targets of its `$ref`s."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, unquote, urljoin

import jsonschema_rs

from .validation import BASE, SchemaSet

# Keywords that hold schemas by name, and those that hold one schema or a list of them.
NAMED = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
NESTED = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
# The library's own numbers for the drafts, which rise with them.
_DRAFTS = {
    jsonschema_rs.Draft4Validator: jsonschema_rs.Draft4,
    jsonschema_rs.Draft6Validator: jsonschema_rs.Draft6,
    jsonschema_rs.Draft7Validator: jsonschema_rs.Draft7,
    jsonschema_rs.Draft201909Validator: jsonschema_rs.Draft201909,
    jsonschema_rs.Draft202012Validator: jsonschema_rs.Draft202012,
}
_UNRESOLVED = (ValueError, jsonschema_rs.ReferencingError)


@dataclass(frozen=True)
class Subschema:
    """A schema or a part of one, with what is needed to resolve its references."""

    place: str  # as in order.json#/properties/total
    draft: int
    body: Any = field(compare=False)
    resolver: jsonschema_rs.Resolver = field(compare=False)
    files: dict[str, str] = field(compare=False)  # the names of files whose address is their `$id`

    @classmethod
    def root(cls, folder: SchemaSet, file: str) -> Self:
        uri, body = BASE + quote(file), folder.documents[BASE + file]
        draft = _draft(body, jsonschema_rs.Draft202012)
        registry = jsonschema_rs.Registry([(uri, body)], draft=draft, retriever=folder.retrieve)
        resolver = _within(registry.resolver(uri), body, draft)
        return cls(f"{file}#", draft, body, resolver, {resolver.base_uri: file})

    @property
    def keywords(self) -> dict[str, Any]:
        return self.body if isinstance(self.body, dict) else {}

    def under(self, word: str) -> Iterator["Subschema"]:
        """The subschemas that one of its keywords holds."""
        for step, body in children(word, self.keywords[word]):
            draft = _draft(body, self.draft)
            resolver = _within(self.resolver, body, draft)
            yield Subschema(f"{self.place}/{word}{step}", draft, body, resolver, self.files)

    def target(self) -> "Subschema | None":
        """What its `$ref` refers to, if it has one that resolves."""
        reference = self.keywords.get("$ref")
        if not isinstance(reference, str):
            return None
        try:
            found = self.resolver.lookup(reference)
        except _UNRESOLVED:
            return None
        address, _, fragment = reference.partition("#")
        uri = urljoin(self.resolver.base_uri, address)
        place = f"{self.files.get(uri) or unquote(uri.removeprefix(BASE))}#{unquote(fragment)}"
        body = found.contents
        return Subschema(place, _draft(body, found.draft), body, found.resolver, self.files)

    def walk(self) -> Iterator["Subschema"]:
        """Itself and every subschema that it holds or refers to, each once."""
        waiting, seen = [self], set()
        while waiting:
            part = waiting.pop()
            if part not in seen:
                seen.add(part)
                yield part
                if target := part.target():
                    waiting.append(target)
                waiting += reversed([each for word in part.keywords for each in part.under(word)])


def children(word: str, value: Any) -> list[tuple[str, Any]]:
    """The subschemas in a keyword's value, each with its step in a JSON pointer."""
    if word in NAMED and isinstance(value, dict):
        return [(f"/{k.replace('~', '~0').replace('/', '~1')}", v) for k, v in value.items()]
    if word in NESTED and isinstance(value, list):
        return [(f"/{number}", each) for number, each in enumerate(value)]
    return [("", value)] if word in NESTED else []


def _draft(body: Any, inherited: int) -> int:
    if isinstance(body, dict) and "json-schema.org/" in str(body.get("$schema")):
        return _DRAFTS[jsonschema_rs.validator_cls_for({"$schema": body["$schema"]})]
    return inherited


def _within(resolver: jsonschema_rs.Resolver, body: Any, draft: int) -> jsonschema_rs.Resolver:
    """The resolver for the references in a schema, whose `$id` moves their base."""
    if not isinstance(body, dict) or ("$ref" in body and draft <= jsonschema_rs.Draft7):
        return resolver
    declared = body.get("id" if draft == jsonschema_rs.Draft4 else "$id")
    if isinstance(declared, str) and not declared.startswith("#"):
        with suppress(*_UNRESOLVED):
            return resolver.lookup(declared).resolver
    return resolver
