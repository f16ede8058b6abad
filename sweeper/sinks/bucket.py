"""S3, GCS or Azure as a sink. The store itself refuses to replace an object."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from obstore import exceptions

from sweeper.config.sinks import SinkSettings
from sweeper.errors import PassFailed, Transient
from sweeper.retry import Retry
from sweeper.sinks.base import CHUNK, Diagnosis, MissingObject, NameTaken, Sink
from sweeper.sinks.bucket_options import check_option, open_store
from sweeper.sinks.objects import ObjectStoreDriver

T = TypeVar("T")

_CLAIMS = ".claims/"
# A conditional put is one request, from memory. A larger file goes in parts.
LARGEST_SINGLE_PUT = 32 << 20
_MOST_PARTS = 10_000


class BucketDriver(ObjectStoreDriver):
    """An `s3://`, `gs://` or `az://` URL."""

    description = "object store"
    keys = frozenset({"options", "partition_by"})

    def __init__(self, name: str, settings: SinkSettings, config_folder: Path) -> None:
        super().__init__(name, settings, config_folder)
        url = urlsplit(settings.url)
        if not url.netloc or "@" in url.netloc or url.query or url.fragment:
            raise ValueError(
                f"`url` must look like {settings.scheme}://bucket/prefix; keys belong in `options`"
            )
        for option, value in settings.options.items():
            check_option(settings.scheme, option, str(value))

    def open_objects(self, retry: Retry) -> Sink:
        return BucketSink(self.settings, retry)

    def diagnose(self, job: str, retry: Retry, *, must_read: bool) -> Diagnosis:
        try:
            next(self.open_objects(retry).names(f"{job}/"), None)
        except PassFailed as error:
            harmless = "AccessDenied" in str(error) and not must_read
            fix = "correct its `url` and `options`, create the bucket, or let its keys list it"
            return Diagnosis("warning" if harmless else "problem", str(error), fix)
        return Diagnosis("ok", f"{self.settings.url} can be listed; no write was tried")


class BucketSink:
    """Stores objects in a bucket, through obstore."""

    def __init__(self, settings: SinkSettings, retry: Retry) -> None:
        self._url = settings.url
        self._retry = retry
        try:
            self._store = open_store(settings)
        except (exceptions.BaseError, ValueError, OSError) as error:
            raise PassFailed(f"the sink {self} cannot be opened: {_cause(error)}") from None

    def __str__(self) -> str:
        return self._url

    def put(self, name: str, data: bytes | Path) -> None:
        try:
            if isinstance(data, bytes):
                self._create(name, data)
            elif data.stat().st_size <= LARGEST_SINGLE_PUT:
                self._create(name, data.read_bytes())
            else:
                self._upload(name, data)
        except OSError as error:
            raise PassFailed(f"the sink {self} cannot take {name}: {error.strerror}") from None

    def read(self, name: str) -> Iterator[bytes]:
        """Read with one request a chunk, so that the timeout does not limit an object's size."""
        call = partial(self._call, f"give {name}", missing=MissingObject)
        size = call(lambda: self._store.head(name))["size"]
        for start in range(0, size, CHUNK):
            end = min(start + CHUNK, size)
            yield bytes(call(partial(self._store.get_range, name, start=start, end=end)))

    def names(self, prefix: str) -> Iterator[str]:
        pages = self._store.list(prefix.rpartition("/")[0] or None, chunk_size=1000)
        # A listing that broke off cannot be resumed: trying again would look like its end.
        while page := self._call(f"list {prefix}", lambda: next(pages, None), retry=False):
            for name in (entry["path"] for entry in page):
                if name.startswith(prefix) and not name.startswith(_CLAIMS):
                    yield name

    def folders(self, parent: str) -> list[str]:
        found = self._call(f"list {parent}", lambda: self._store.list_with_delimiter(parent))
        return [f"{folder}/" for folder in found["common_prefixes"]]

    def has(self, name: str) -> bool:
        return self._size(name) is not None

    def delete(self, name: str) -> None:
        """Delete the object and any claim on its name. The store's answer alone is not trusted."""
        size = self._size(name)
        if size is None:
            return
        if size > LARGEST_SINGLE_PUT:
            self.delete(_CLAIMS + name)
        with suppress(MissingObject):
            self._call(f"delete {name}", lambda: self._store.delete(name), missing=MissingObject)
        if self.has(name):
            raise PassFailed(f"the sink {self} cannot delete {name}: the store has kept it")

    def _size(self, name: str) -> int | None:
        try:
            found = self._call(
                f"find {name}", lambda: self._store.head(name), missing=MissingObject
            )
        except MissingObject:
            return None
        return found["size"]

    def _create(self, name: str, data: bytes) -> None:
        try:
            self._call(f"take {name}", lambda: self._store.put(name, data, mode="create"))
        except NameTaken:
            # It may be our own, from a try whose answer was lost.
            with suppress(PassFailed):
                if self._digest(name) == hashlib.sha256(data).digest():
                    return
            raise

    def _upload(self, name: str, path: Path) -> None:
        """Upload in parts. That cannot be conditional, so a claim on the name is put first."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        with suppress(MissingObject):
            if self._digest(name) != digest:
                raise NameTaken(f"the sink {self} cannot take {name}: the name is taken")
            return
        self._create(_CLAIMS + name, digest)
        part = max(CHUNK, path.stat().st_size // _MOST_PARTS + 1)
        self._call(
            f"take {name}", lambda: self._store.put(name, path, chunk_size=part, max_concurrency=2)
        )

    def _digest(self, name: str) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.read(name):
            digest.update(chunk)
        return digest.digest()

    def _call(
        self,
        what: str,
        action: Callable[[], T],
        *,
        missing: type[PassFailed] = PassFailed,
        retry: bool = True,
    ) -> T:
        cannot = f"the sink {self} cannot {what}"

        def attempt() -> T:
            try:
                return action()
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as error:
                if _is_another_conflict(error):
                    raise Transient(f"{cannot}: {_cause(error)}") from None
                raise NameTaken(f"{cannot}: the name is taken") from None
            except (exceptions.NotFoundError, FileNotFoundError) as error:
                raise missing(f"{cannot}: {_cause(error)}") from None
            except exceptions.GenericError as error:
                raise Transient(f"{cannot}: {_cause(error)}{_socks_advice(error)}") from None
            except (exceptions.BaseError, ValueError, OSError) as error:
                raise PassFailed(f"{cannot}: {_cause(error)}") from None

        try:
            return self._retry(attempt) if retry else attempt()
        except Transient as error:
            raise PassFailed(str(error)) from None


def _is_another_conflict(error: Exception) -> bool:
    """obstore takes any 409 for a taken name, though only Azure's `BlobAlreadyExists` is one."""
    return "409 Conflict" in str(error) and "BlobAlreadyExists" not in str(error)


def _socks_advice(error: Exception) -> str:
    """obstore cannot use a SOCKS proxy, and does not say so."""
    from urllib.request import getproxies  # too slow to import for every pass

    names = [name for name, proxy in getproxies().items() if proxy.startswith("socks")]
    if not names or "error sending request" not in str(error):
        return ""
    return (
        f"; a bucket cannot be reached through the SOCKS proxy in {names[0].upper()}_PROXY,"
        " so add its host to NO_PROXY or give an HTTP proxy in `options.proxy_url`"
    )


def _cause(error: Exception) -> str:
    """The store's error message, without any URL's query, which may be a signature."""
    text, _, debug = str(error).partition("Debug source:")
    if said := re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", text, re.S):
        return f"{said[1]}: {said[2]}"
    beneath = re.search(r'message: "([^"]+)"|(TimedOut)', debug)
    text = re.sub(r"(://[^\s?]+)\?\S+", r"\1", text).strip()
    return f"{text} ({beneath[1] or 'timed out'})" if beneath else text
