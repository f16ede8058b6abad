"""Takes JSON apart one level at a time. Values keep their bytes, and a bad one spoils no other.

Each function raises ValueError for data that is not the container it expects.
"""

import re

import msgspec
from msgspec import Raw

_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[][{},:]', re.S)
_items = msgspec.json.Decoder(list[Raw]).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_name = msgspec.json.Decoder(str).decode


def items(data: bytes) -> list[bytes]:
    try:
        return [bytes(item) for item in _items(data)]
    except (ValueError, RecursionError):
        return _split(data.strip(), b"[]", b",")


def members(data: bytes) -> dict[str, bytes]:
    try:
        return {name: bytes(value) for name, value in _members(data).items()}
    except (ValueError, RecursionError):
        pieces = _split(data.strip(), b"{}", b",:")
        return dict(zip(map(_name, pieces[::2]), pieces[1::2], strict=True))


def _split(data: bytes, brackets: bytes, separators: bytes) -> list[bytes]:
    """The slow way, for data that the parser rejects: it looks only at quotes and punctuation."""
    if data[:1] + data[-1:] == brackets:
        pieces, start, depth = [], 1, 0
        for token in _TOKEN.finditer(data):
            mark = data[token.start()]
            depth += (mark in b"[{") - (mark in b"]}")
            if depth == 0 or (depth == 1 and mark in separators):
                pieces.append(data[start : token.start()].strip())
                start = token.end()
            if depth == 0:
                break
        if start == len(data):
            return pieces
    raise ValueError("its brackets do not match")
