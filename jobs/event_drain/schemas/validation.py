"""Builds and runs validators. Run as a program, it checks payloads within time and memory limits.

The program is started by `checker.py`. It imports nothing of Sweeper's, so that it starts quickly.
"""

import json
import pickle
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

BASE = "file:///schemas/"
MIB = 1 << 20


@dataclass(frozen=True)
class SchemaSet:
    """The parsed schemas, by the addresses that a `$ref` may use."""

    documents: Mapping[str, Any]
    formats: bool

    def retrieve(self, uri: str) -> Any:
        if unquote(uri) not in self.documents:
            raise LookupError("it is not among the schemas, and nothing is fetched from elsewhere")
        return self.documents[unquote(uri)]

    def validator(self, file: str) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(
            self.documents[BASE + file],
            validate_formats=self.formats,
            retriever=self.retrieve,
            base_uri=BASE + quote(file),
        )


def exact_number(number: str) -> float | Decimal:
    """Parse a JSON number without rounding it: as a float if it is short, or else a Decimal."""
    short = len(number) < 16 and "e" not in number and "E" not in number
    return float(number) if short else Decimal(number)


def seconds_allowed(data: bytes) -> float:
    return 1 + len(data) / MIB


def _memory_allowed(data: bytes) -> int:
    return 256 * MIB + 32 * len(data)  # as Python's objects, JSON can take 30 times its size


def _decode(data: bytes) -> Any:
    text = data.decode()
    try:
        return json.loads(text, parse_float=exact_number)
    except ValueError:  # an integer with more digits than Python will convert
        return json.loads(text, parse_float=exact_number, parse_int=Decimal)


def _violation(error: Any, value: Any) -> tuple[str, str]:
    """The field and the rule of a validation error, without any of the payload's data.

    The validator's own message quotes the value, so it is not used.
    A key that the schema does not name is data too, such as an address in a map of recipients.
    """
    named = {key for word, key in pairwise(map(str, error.evaluation_path)) if word == "properties"}
    path = []
    for step in error.instance_path:  # which spells an index and a key of digits alike
        in_list = isinstance(value, list)
        path.append(step if in_list or str(step) in named else "*")
        if isinstance(value, dict):
            value = value.get(str(step))
        elif in_list:
            value = value[step]
    if error.kind.name == "required":
        path.append(error.kind.property)
    return ".".join(["payload", *map(str, path)])[:200], error.kind.name


@contextmanager
def _limited(data: bytes) -> Iterator[None]:
    """Have the system end this process if the block takes too much processor time or memory."""
    before = _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    memory = _memory_allowed(data)
    if ceiling != resource.RLIM_INFINITY:
        memory = min(memory, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (memory, ceiling))
    signal.setitimer(signal.ITIMER_PROF, seconds_allowed(data))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _answer(answer: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.buffer.flush()


def _check(validator: Any, explainer: Any, data: bytes) -> None:
    """Answer whether the payload fits; then, if it does not, with the field and the rule."""
    try:
        value = _decode(data)
        fits = validator.is_valid(value)
    except (ValueError, InvalidOperation):  # a number beyond even a Decimal
        _answer(False)
        _answer(("payload", "is not JSON"))
        return
    _answer(fits)
    if not fits:
        try:
            explainer.validate(value)
        except jsonschema_rs.ValidationError as error:
            _answer(_violation(error, value))
        else:
            _answer(None)


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold the payload
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    # A stop that is sent to all of a service's processes must not count against an event.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests = sys.stdin.buffer
    validator, explainer = (cache(SchemaSet(*each).validator) for each in pickle.load(requests))
    _answer(True)
    while True:
        file, data = pickle.load(requests)
        validators = validator(file), explainer(file)
        with _limited(data):
            _check(*validators, data)


if __name__ == "__main__":
    with suppress(EOFError):  # the worker has gone
        _serve()
