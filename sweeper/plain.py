"""Results as plain data, the same in JSON output, logs and the state."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from sweeper.redaction import redact

LONGEST_LIST = 50


def instant(moment: datetime) -> str:
    """A time as ISO 8601 text in UTC, to the millisecond."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def plain(result: object, longest_list: int | None = None) -> Any:
    """`result` in JSON's types, with times in UTC."""

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [convert(item) for item in value[:longest_list]]
        return instant(value) if isinstance(value, datetime) else value

    return convert(msgspec.to_builtins(result, builtin_types=(datetime,), str_keys=True))


def redacted(value: Any) -> Any:
    """Plain data with secrets masked in every string."""
    if isinstance(value, dict):
        return {key: redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
