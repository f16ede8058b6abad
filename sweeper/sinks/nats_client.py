"""Publishes to NATS JetStream through nats-py, with a new connection for each batch."""

import asyncio
import hashlib
import re
import secrets
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error
from nats.js.errors import NotFoundError

from sweeper.errors import PassFailed
from sweeper.sinks.base import Diagnosis, Rejection
from sweeper.sinks.broker import DOCTOR_TIMEOUT, POLL, BrokerDriver, BrokerSink
from sweeper.sinks.messages import UNIQUE_ID, Messages

_IN_FLIGHT = 1000
_CLOSING_TIME = 1
_TOO_LARGE = (10054, 10097)  # JetStream's codes for a message, and for its headers
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x1f\x7f]")


class _Refusal(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Answer(msgspec.Struct, gc=False):
    stream: str = ""
    seq: int = 0
    duplicate: bool = False
    error: _Refusal | None = None


_answer = msgspec.json.Decoder(_Answer).decode


class NatsSink(BrokerSink):
    """Publishes a batch, and trusts only a stream's acknowledgements."""

    _last_stored: bytes | None = None

    def publish(
        self, messages: Messages, positions: list[int]
    ) -> Iterator[Sequence[int] | Rejection]:
        source = f"{self._producer.job} {self._producer.digest}"
        if messages.lines == [self._last_stored]:
            # It is sent again to test the stream, which acknowledges a repeat whatever its size.
            source = secrets.token_hex()
        batch = _Batch(source, messages, positions)
        try:
            asyncio.run(self._watch(batch))
        except BaseException as error:
            batch.failure = error
        rejections = [self.too_large(messages, [n], "too large") for n in batch.too_large]
        yield from rejections[: batch.overtaken]
        if batch.stored:
            self._last_stored = messages.lines[max(batch.stored)]
            yield sorted(batch.stored)
        yield from rejections[batch.overtaken :]
        if batch.failure:
            raise batch.failure

    async def _watch(self, batch: "_Batch") -> None:
        """Publish the batch, but not for longer than the pass may wait."""
        errors: list[Exception] = []

        async def publish() -> None:
            async with _connected(self._driver, errors.append) as client:
                errors.clear()
                await batch.publish(client, errors)

        task = asyncio.create_task(publish())
        try:
            while not (await asyncio.wait([task], timeout=POLL))[0]:
                self.keep_waiting(batch.answered, _explain(errors[-1]) if errors else None)
                batch.wake.set()
            task.result()
        finally:
            # nats-py swallows a cancellation in places.
            while not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=_CLOSING_TIME)


class _Batch:
    """Messages on their way, one at a time for each key.

    A stream may refuse a message and store the next, so only waiting keeps a key's order.
    """

    def __init__(self, source: str, messages: Messages, positions: list[int]) -> None:
        self.stored: list[int] = []
        self.too_large: list[int] = []
        self.overtaken = 0  # how many of those came before the stream stored a new message
        self.failure: BaseException | None = None
        self.wake = asyncio.Event()
        self._source = source
        self._messages = messages
        self._sent: dict[str, int] = {}  # by the subject of its answer
        self._ready: deque[int] = deque()
        self._behind: dict[int, int] = {}  # the next message of the same key
        last: dict[str | None, int] = {}
        for n in positions:
            key = messages.keys[n] or messages.topics[n]
            if key in last:
                self._behind[last[key]] = n
            else:
                self._ready.append(n)
            last[key] = n

    @property
    def answered(self) -> int:
        return len(self.stored) + len(self.too_large)

    async def publish(self, client: Client, errors: list[Exception]) -> None:
        inbox = client.new_inbox()
        await client.subscribe(f"{inbox}.*", cb=self._on_answer)
        while self._ready or self._sent:
            if errors or client.is_closed:
                cause = errors[0] if errors else client.last_error
                raise PassFailed(_explain(cause) if cause else "the server hung up")
            self.wake.clear()
            if not self._ready or len(self._sent) >= _IN_FLIGHT:
                await self.wake.wait()
            while self._ready and len(self._sent) < _IN_FLIGHT:
                n = self._ready.popleft()
                subject, value = str(self._messages.topics[n]), self._messages.values[n]
                headers = self._headers(n)
                if _fits(value, headers, client.max_payload):
                    self._sent[reply := f"{inbox}.{n}"] = n
                    await client.publish(subject, value, reply, headers)
                else:
                    self._settle(n, self.too_large)

    def _headers(self, n: int) -> dict[str, str]:
        lines, topics, _, _, ids, unique_ids = self._messages
        # A stream drops a message whose id it has just seen, so only the same event may share one.
        event = f"{self._source}\n{topics[n]}\n".encode() + lines[n]
        headers = {"Nats-Msg-Id": hashlib.sha256(event).hexdigest()[:32], "id": _escaped(ids[n])}
        if unique_ids[n]:
            headers[UNIQUE_ID] = _escaped(unique_ids[n])
        return headers

    async def _on_answer(self, message: Msg) -> None:
        n = self._sent.get(message.subject)
        if n is None:
            return
        try:
            answer = _answer(message.data)
        except ValueError:
            answer = _Answer()
        if answer.error and answer.error.err_code in _TOO_LARGE:
            self._settle(n, self.too_large)
        elif answer.error:
            self._fail(n, answer.error.description)
        elif answer.stream and answer.seq:
            self._settle(n, self.stored)
            if not answer.duplicate:
                self.overtaken = len(self.too_large)
        elif message.headers and message.headers.get("Status") == "503":
            self._fail(n, "no JetStream stream stores this subject; create one")
        else:  # a plain subscriber has replied, and the stream still may
            return
        del self._sent[message.subject]
        self.wake.set()

    def _settle(self, n: int, outcome: list[int]) -> None:
        outcome.append(n)
        if n in self._behind:
            self._ready.append(self._behind[n])

    def _fail(self, n: int, why: str) -> None:
        """The message's key goes no further. Other keys do."""
        self.failure = self.failure or PassFailed(f"{self._messages.topics[n]}: {why}")


def _escaped(text: str | None) -> str:
    if not text or text.isprintable():
        return text or ""
    return _NOT_IN_A_HEADER.sub(lambda found: quote(found[0]), text)


def _fits(value: bytes, headers: dict[str, str], limit: int) -> bool:
    """The server counts the headers too, and hangs up on a message that is over its limit."""
    if len(value) + 4 * sum(map(len, headers.values())) + 100 <= limit:
        return True
    block = "".join(f"{name}: {text}\r\n" for name, text in headers.items())
    return len(value) + len(f"NATS/1.0\r\n{block}\r\n".encode()) <= limit


def diagnose(driver: BrokerDriver) -> Diagnosis:
    try:
        return asyncio.run(_diagnose(driver))
    except PassFailed as error:
        return Diagnosis("problem", str(error), "correct its `url` and `options`, or start NATS")


async def _diagnose(driver: BrokerDriver) -> Diagnosis:
    fixed, *fields = driver.router.topic.filled_with("\0").split("\0")
    subjects = re.sub(r"[^.]*$", ">", fixed, count=1) if fields else fixed
    async with _connected(driver, lambda error: None) as client:
        try:
            jetstream = client.jetstream(timeout=DOCTOR_TIMEOUT)
            stream = await jetstream.find_stream_name_by_subject(subjects)
        except NotFoundError:
            return Diagnosis("problem", f"no stream stores {subjects}", "create a stream for it")
        except Error as error:  # a user that may only publish is enough for a pass
            text = f"NATS does not say which stream stores {subjects}: {_explain(error)}"
            return Diagnosis("warning", text, "check that JetStream is on, and has such a stream")
    return Diagnosis("ok", f"the stream {stream} stores {subjects}; nothing was sent")


@asynccontextmanager
async def _connected(
    driver: BrokerDriver, on_error: Callable[[Exception], object]
) -> AsyncIterator[Client]:
    """A connection to the first server that answers. It never reconnects, which could reorder."""

    async def error_cb(error: Exception) -> None:  # without one, nats-py logs it unmasked
        on_error(error)

    for server in driver.servers:
        client = Client()
        try:
            try:
                await client.connect(
                    f"nats://{server}",
                    name="sweeper",
                    error_cb=error_cb,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    **_options(driver),
                )
            except Exception as error:  # also whatever a bad file of credentials raises
                failure = f"{server}: {_explain(client.last_error or error)}"
                continue
            yield client
            return
        except (Error, OSError) as error:
            raise PassFailed(f"{server}: {_explain(error)}") from None
        finally:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _CLOSING_TIME)
    raise PassFailed(failure)


def _options(driver: BrokerDriver) -> dict[str, Any]:
    options: dict[str, Any] = dict(driver.settings.options)
    for name in ("user_credentials", "nkeys_seed", "tls_ca", "tls_cert", "tls_key"):
        if name in options:
            options[name] = str(driver.config_folder / options[name])
            if not (driver.config_folder / options[name]).is_file():
                raise FileNotFoundError(f"`options.{name}` names {options[name]}, which is no file")
    if any(value for name, value in options.items() if name.startswith("tls")):
        context = ssl.create_default_context(cafile=options.pop("tls_ca", None))
        if "tls_cert" in options:  # with no password, OpenSSL would ask the terminal for one
            context.load_cert_chain(options.pop("tls_cert"), options.pop("tls_key", None), "")
        options["tls"] = context
    return options


def _explain(error: Exception) -> str:
    return str(error) or type(error).__name__
