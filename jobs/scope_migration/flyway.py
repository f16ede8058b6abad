"""What Flyway does to a file before it runs it: its `.conf` file, placeholders and checksum."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from sweeper import SweeperError, as_text, read_text

_PLACEHOLDER = re.compile(r"\$\{([\w.:-]+)\}")
_SETTINGS = {
    "executeInTransaction": ("true", "false"),
    "placeholderReplacement": ("true", "false"),
    "shouldExecute": ("true",),
    "encoding": ("utf-8", "utf8"),
}


def read_conf(script: Path) -> dict[str, str]:
    """The settings in the `.conf` file beside a script. Raise for one that is not followed."""
    path = script.with_name(f"{script.name}.conf")
    if not path.exists():
        return {}
    settings = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        key, _, value = (part.strip() for part in line.partition("="))
        if not key or key[0] in "#!":
            continue
        if value.lower() not in _SETTINGS.get(key, ()):
            raise SweeperError(
                f"line {number} of {as_text(path.name)} sets {key} in a way that this job cannot"
                " follow; correct or remove the line"
            )
        settings[key] = value.lower()
    return settings


def fill(text: str, placeholders: Mapping[str, str]) -> str:
    """Replace each `${name}`, even in a string or a comment. Case does not matter in a name."""
    values = {name.lower(): value for name, value in placeholders.items()}

    def value(found: re.Match[str]) -> str:
        if found[1].lower() not in values:
            line = text.count("\n", 0, found.start()) + 1
            raise SweeperError(
                f"line {line}: {found[0]} has no value; give it one in `placeholders`, or put"
                " placeholderReplacement=false in the file's .conf file"
            )
        return values[found[1].lower()]

    return _PLACEHOLDER.sub(value, text)


def checksum(text: str) -> str:
    """The CRC-32 of the lines without their endings, as a signed number."""
    crc = zlib.crc32(text.replace("\n", "").encode())
    return str(crc - 2**32 if crc >= 2**31 else crc)
