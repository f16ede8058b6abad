"""The stored format: one file as a tar.gz in pax format, with its owner in the pax comment."""

import gzip
import json
import tarfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import PurePosixPath
from typing import IO

import msgspec

from sweeper import Damaged, readable

from .permissions import Permissions

SUFFIX = ".tar.gz"
CHUNK = 256 << 10


@dataclass(frozen=True)
class FileHeader:
    """What an object records about its file, besides the content."""

    path: PurePosixPath
    owner: str
    scope_id: str | None
    size: int
    mtime_ns: int
    permissions: Permissions
    folders: Sequence[Permissions] = ()  # of those above it, outermost first, where known


class _Access(msgspec.Struct, omit_defaults=True):
    """The optional part of the comment."""

    acl: bytes | None = None
    folders: Sequence[Permissions] = ()


def write(target: IO[bytes], header: FileHeader, content: Iterable[bytes]) -> None:
    member = tarfile.TarInfo(str(header.path))
    own = header.permissions
    member.size, member.mode, member.uid, member.gid = header.size, own.mode, own.uid, own.gid
    about = {"sweeper_file": 1, "owner": header.owner, "scope": header.scope_id}
    member.pax_headers = {
        "mtime": f"{Decimal(header.mtime_ns).scaleb(-9):f}",
        "comment": json.dumps(about | msgspec.to_builtins(_Access(own.acl, header.folders))),
    }
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=target) as packed:
        packed.write(member.tobuf(tarfile.PAX_FORMAT))
        packed.writelines(content)
        # The rest of the last block, then the two empty blocks that end a tar.
        packed.write(bytes(-header.size % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE))
    target.flush()


def read(chunks: Iterator[bytes]) -> tuple[FileHeader, Iterator[bytes]]:
    """Unpack an object. Trust the content only at its end, where the checksums are compared."""
    unpacked = gzip.GzipFile(fileobj=readable(chunks))
    with _decoding():
        tar = tarfile.open(fileobj=unpacked, mode="r|")  # noqa: SIM115
        member = tar.next()
        if member is None or not member.isreg() or not (file := tar.extractfile(member)):
            raise ValueError("it holds no file")
        about = json.loads(member.pax_headers["comment"])
        if about["sweeper_file"] != 1:
            raise ValueError("its format is not one that this release knows")
        if not isinstance(about["owner"], str) or not isinstance(about["scope"], str | None):
            raise ValueError("its comment does not say whose it is")
        access = msgspec.convert(about, _Access)
        header = FileHeader(
            PurePosixPath(member.name),
            about["owner"],
            about["scope"],
            member.size,
            int(Decimal(member.pax_headers["mtime"]).scaleb(9)),
            Permissions(member.mode, member.uid, member.gid, access.acl),
            access.folders,
        )

    def content() -> Iterator[bytes]:
        with _decoding():
            yield from iter(lambda: file.read(CHUNK), b"")
            deque(iter(lambda: unpacked.read(CHUNK), b""), maxlen=0)

    return header, content()


@contextmanager
def _decoding() -> Iterator[None]:
    broken = tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, msgspec.ValidationError
    try:
        yield
    except (*broken, ValueError, KeyError, TypeError, ArithmeticError, RecursionError) as error:
        raise Damaged(f"the object cannot be unpacked: {error}") from None
