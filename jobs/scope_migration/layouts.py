"""Finds the migrations in a folder, as the tool that made the folder would."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sweeper import PassFailed, SweeperError, as_text, read_text

from .names import Identity, dotted, identify

# golang-migrate's 1_x.down.sql and its like, and Flyway's U1__x.sql.
_DOWN = re.compile(
    r"U([0-9]+(?:[._][0-9]+)*)(?=.*__|\.sql)|(?=.*\.(?:down|undo|rollback)\.)([0-9]+)", re.I
)
# Migrations that a tool would run and that are not SQL: goose's, Flyway's, golang-migrate's.
_CODE = re.compile(
    r"[0-9]+_.*(?<!_test)\.go"
    r"|(?:[VB][0-9._]+|R)__.*\.(?:java|kt|scala|groovy|class|sh|bash|py|ps1|bat|cmd)"
    r"|[0-9]+_.*\.up\.(?!(?i:sql)\Z)\w+"
)
_CALLBACK = re.compile(r"((?:before|after)[A-Z][A-Za-z]+|createSchema)(?:__.*)?\.sql")
_OTHER_COMMAND = re.compile("Undo|Clean|Info|Repair|Baseline")
_LOCK_FILE = "migration_lock.toml"


class Entry(NamedTuple):
    """A migration's file."""

    path: Path
    name: str
    identity: Identity

    @property
    def is_sql(self) -> bool:
        return _is_sql(self.path)


def list_folder(folder: Path) -> list[Entry]:
    """The migrations in order, of which there is at least one. All are of one layout."""
    try:
        paths = _paths(folder)
    except OSError as error:
        raise PassFailed(f"the folder {folder} cannot be read: {error.strerror}") from None
    downs = {path: down for path in paths if (down := _DOWN.match(path.name))}
    entries = [_entry(path, folder) for path in paths if path not in downs and not _is_idle(path)]
    versions = {entry.identity.version for entry in entries}
    for path, down in downs.items():
        if _is_sql(path) and dotted(down[1] or down[2]) not in versions:
            raise PassFailed(
                f"{as_text(path.name)} is named as a down file, which is never run, and has no up"
                " file; remove it, or rename it if it should run"
            )
    if not entries:
        raise PassFailed(f"{folder} holds no .sql file")
    _refuse_clashes(entries)
    return sorted(entries, key=lambda e: (e.identity.sort == "repeatable", e.identity.version))


def locked_provider(folder: Path) -> str | None:
    """The database for which Prisma wrote the folder, if its lock file says."""
    if not (folder / _LOCK_FILE).exists():
        return None
    try:
        provider = tomllib.loads(read_text(folder / _LOCK_FILE)).get("provider")
    except (SweeperError, tomllib.TOMLDecodeError) as error:
        raise PassFailed(f"{_LOCK_FILE}: {error}") from None
    return str(provider) if provider else None


def _paths(folder: Path) -> list[Path]:
    children = _children(folder)
    files = [path for path in children if _is_wanted(path)]
    folders = [path for path in children if path.is_dir()]
    scripts = [each / "migration.sql" for each in folders]
    if any(script.exists() for script in scripts):
        if absent := [script.parent.name for script in scripts if not script.exists()]:
            raise PassFailed(
                f"{as_text(absent[0])} has no migration.sql; put it back, or remove that folder"
            )
        return files + scripts
    if any(_layout(path) == "numbered" for path in files):
        return files
    nested = [path for each in folders for path in _walk(each) if _is_wanted(path)]
    return files + nested if "Flyway" in map(_layout, files + nested) else files


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name[0] != ".")


def _walk(folder: Path) -> Iterator[Path]:
    for path in _children(folder):
        if path.is_dir():
            yield from _walk(path)
        else:
            yield path


def _is_sql(path: Path) -> bool:
    return path.suffix.lower() == ".sql"


def _is_wanted(path: Path) -> bool:
    return _is_sql(path) or bool(_CODE.fullmatch(path.name))


def _layout(path: Path) -> str | None:
    identity = identify(path.name)
    return identity.layout if identity else None


def _is_idle(path: Path) -> bool:
    """Whether it is a callback that `flyway migrate` does not run."""
    callback = _CALLBACK.fullmatch(path.name)
    return bool(callback and _OTHER_COMMAND.search(callback[1]))


def _entry(path: Path, folder: Path) -> Entry:
    name = as_text(path.name)
    if name == "migration.sql" and path.parent != folder:
        name = f"{as_text(path.parent.name)}/{name}"
    if _CALLBACK.fullmatch(name):
        raise PassFailed(
            f"{name} is a Flyway callback, which this job does not run; move its SQL into a"
            " migration, or the file out of the folder"
        )
    if not (identity := identify(name)):
        raise PassFailed(
            f"{name} must start with a number, as in 0001_add_notes.sql or V1__add_notes.sql"
        )
    return Entry(path, name, identity)


def _refuse_clashes(entries: list[Entry]) -> None:
    first = entries[0]
    seen: dict[int, Entry] = {}
    for entry in entries:
        if entry.identity.layout != first.identity.layout:
            raise PassFailed(
                f"{first.name} and {entry.name} are named in different tools' ways, so their order"
                " is unclear; rename or move one"
            )
        if (twin := seen.setdefault(entry.identity.number, entry)) is not entry:
            raise PassFailed(f"{twin.name} and {entry.name} have the same number; renumber one")
