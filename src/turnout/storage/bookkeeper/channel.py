"""One connection to one bookie. Each request is answered once, and later: by the bookie, or when the channel ends."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, Generic, NamedTuple, Protocol, Self, TypeVar, cast

from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.digests import BookieEntry, EntryCodec, Frames
from turnout.storage.bookkeeper.flow_control import FlowWindow
from turnout.storage.bookkeeper.handshake import BookieConnector, BookieRefusal
from turnout.storage.bookkeeper.protocol import BookieProtocolError, BookieStatus

T = TypeVar("T")
Key = tuple[int, int]

_BUFFER_BYTES: Final = 2**17
_JOIN_BELOW_BYTES: Final = 2**11
_TICKS: Final = 10


class BookieFailure(NamedTuple):
    """Why a request to a bookie failed: the bookie's own status, a reply that is corrupt, or the end of the channel."""

    bookie: str
    cause: str
    status: int | None = None
    """None unless the bookie said so itself."""
    corrupt: bool = False
    hung_up: bool = False

    @property
    def absent(self) -> bool:
        """Only the bookie's own word counts. Silence says nothing about what it holds."""
        return self.status in (BookieStatus.NO_LEDGER, BookieStatus.NO_ENTRY)

    def __str__(self) -> str:
        return f"bookie {self.bookie} {self.cause}"


Answer = Callable[[list[BookieEntry] | BookieFailure], None]


class AddCallback(Protocol):
    """Is told what becomes of the entries that were sent to one bookie, like BookKeeper's `WriteCallback`."""

    def needs(self, entry_id: int) -> bool:
        """False once this entry and all after it need not be sent any more."""

    def stored(self, entry_id: int) -> None: ...

    def failed(self, failure: BookieFailure) -> None: ...


class _Requests:
    """Encoded requests that wait in the `FlowWindow` as one group."""

    __slots__ = ("count", "frames", "refused_at", "size_bytes")

    def __init__(self, frames: Frames, count: int) -> None:
        self.frames = frames
        self.count = count
        self.size_bytes = sum(map(len, frames))
        self.refused_at: int | None = None
        """The tick at which the bookie first refused it as overloaded."""

    def split(self, count: int) -> tuple[Self, Self]:
        raise ValueError("a single request has no parts")


class _Adds(_Requests):
    """Entries of one ledger, in rising order."""

    __slots__ = ("_unanswered", "callback", "entry_ids", "ledger_id")

    def __init__(self, callback: AddCallback, ledger_id: int, entry_ids: Sequence[int], frames: Frames) -> None:
        super().__init__(frames, len(entry_ids))
        self.callback = callback
        self.ledger_id = ledger_id
        self.entry_ids = entry_ids
        self._unanswered = self.count

    def split(self, count: int) -> tuple[Self, Self]:
        return self._part(0, count), self._part(count, self.count)

    def only(self, entry_id: int) -> Self:
        return self._part(at := self.entry_ids.index(entry_id), at + 1)

    def answered(self) -> int:
        """Counts one reply. Returns the bytes that are no longer in flight, which is all of them after the last."""
        self._unanswered -= 1
        return 0 if self._unanswered else self.size_bytes

    def _part(self, start: int, stop: int) -> Self:
        part = type(self)(self.callback, self.ledger_id, self.entry_ids[start:stop], self.frames[2 * start : 2 * stop])
        part.refused_at = self.refused_at
        return part


class _Read(_Requests):
    """One read of an entry or of a batch. Its reply is found in `waiting`, under `key`."""

    __slots__ = ("answer", "codec", "count_limit", "key", "waiting")

    def __init__(
        self,
        frames: Frames,
        waiting: "_PendingReplies[_Read]",
        key: Key,
        codec: EntryCodec,
        count_limit: int,
        answer: Answer,
    ) -> None:
        super().__init__(frames, 1)
        self.waiting = waiting
        self.key = key
        self.codec = codec
        self.count_limit = count_limit
        self.answer = answer


class _PendingReplies(Generic[T]):
    """The requests of one kind that have been sent and not answered, oldest first.

    A reply names only a ledger and an entry, so requests that look alike are answered in the order of their sending.
    """

    def __init__(self) -> None:
        self.first: dict[Key, T] = {}
        self._others: dict[Key, deque[T]] = {}
        self._oldest: Key | None = None
        self._ticks = 0

    def add(self, key: Key, request: T) -> None:
        if key in self.first:
            self._others.setdefault(key, deque()).append(request)
        else:
            self.first[key] = request

    def take(self, key: Key) -> T:
        try:
            request = self.first.pop(key)
        except KeyError:
            raise BookieProtocolError("a reply to nothing that was asked") from None
        if self._others and key in self._others:
            self.first[key] = self._others[key].popleft()
            if not self._others[key]:
                del self._others[key]
        return request

    def take_all(self) -> list[T]:
        requests = [*self.first.values(), *itertools.chain(*self._others.values())]
        self.first, self._others = {}, {}
        return requests

    def tick(self) -> int:
        """Returns for how many ticks one request has been the oldest."""
        oldest = next(iter(self.first), None)
        self._ticks = self._ticks + 1 if oldest is not None and oldest is self._oldest else 0
        self._oldest = oldest
        return self._ticks


class BookieChannel(asyncio.BufferedProtocol):
    """A connection to one bookie, shared by all ledgers: BookKeeper's `PerChannelBookieClient`.

    It sends as much as its window allows, and repeats what an overloaded bookie refuses. Such a bookie counts as failed
    only when it has served nothing for the whole timeout, or has refused one request for that long.

    It never reconnects. A timeout, a protocol error or a closed socket ends it and fails every request that it has, and
    the pool then opens another.
    """

    def __init__(
        self, bookie: str, timeout_s: float, ended: Callable[["BookieChannel", BookieFailure, bool], None]
    ) -> None:
        """`ended` is also told whether any request was waiting."""
        self.bookie = bookie
        self._timeout_s = timeout_s
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._is_over = False
        self._unsent: list[bytes] = []
        self._window: FlowWindow[_Requests] = FlowWindow()
        self._adds: _PendingReplies[_Adds] = _PendingReplies()
        self._reads: _PendingReplies[_Read] = _PendingReplies()
        self._batches: _PendingReplies[_Read] = _PendingReplies()
        self._request_ids = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._ticks = 0
        self._overloaded_at: int | None = None
        """The tick of the first refusal since the bookie last served a request."""
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._filled = 0
        self.has_read_a_batch = False

    async def connect(
        self, connector: BookieConnector, locate: Callable[[str], Awaitable[tuple[str, int] | None]]
    ) -> None:
        try:
            async with asyncio.timeout(self._timeout_s):
                if address := await locate(self.bookie):
                    await connector.connect(self, *address)
                else:
                    self.end("is not registered, so its address is unknown")
        except BookieRefusal as refusal:
            self.end(str(refusal))
        except TimeoutError:
            self.end(f"did not take a connection within {self._timeout_s:g} s")
        except OSError as error:
            known = error.errno is not None and error.errno > 0
            self.end(f"cannot be reached: {os.strerror(error.errno or 0) if known else error}")

    def add(self, callback: AddCallback, ledger_id: int, entry_ids: Sequence[int], frames: Frames) -> None:
        self._queue(ledger_id, _Adds(callback, ledger_id, entry_ids, frames))

    def read(
        self,
        ledger_id: int,
        entry_id: int,
        codec: EntryCodec,
        answer: Answer,
        fence: bool = False,
        padded_to_bytes: int = 0,
    ) -> None:
        request = protocol.read(ledger_id, entry_id, codec.master_key if fence else b"")
        frames = protocol.padded(request, padded_to_bytes)
        self._queue(ledger_id, _Read(frames, self._reads, (ledger_id, entry_id), codec, 1, answer))

    def read_batch(
        self, ledger_id: int, first: int, count: int, max_bytes: int, codec: EntryCodec, answer: Answer
    ) -> None:
        request_id = next(self._request_ids)
        frames = [protocol.batch_read(ledger_id, first, request_id, count, max_bytes)]
        read = _Read(frames, self._batches, (request_id, first), codec, count, answer)
        read.size_bytes = max_bytes  # What the bookie must hold for it is the reply.
        self._queue(ledger_id, read)

    def end(self, cause: str, hung_up: bool = False) -> None:
        """A reply that came after this could be taken for another request's, so the channel is never used again."""
        if self._is_over:
            return
        self._is_over = True
        self._unsent.clear()
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
        failure = BookieFailure(self.bookie, cause, hung_up=hung_up)
        requests = [*self._adds.take_all(), *self._reads.take_all(), *self._batches.take_all()]
        requests += self._window.take_all()
        callbacks = dict.fromkeys(each.callback for each in requests if isinstance(each, _Adds))
        reads = [each for each in requests if isinstance(each, _Read)]
        self._ended(self, failure, bool(callbacks or reads))
        for callback in callbacks:
            callback.failed(failure)
        for read in reads:
            read.answer(failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._is_over:
            self._transport.abort()
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.end("closed the connection", hung_up=True)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        try:
            self._take_replies()
        except BookieProtocolError as error:
            self.end(f"sent {error}")
        self._send_queued()

    def _take_replies(self) -> None:
        buffer, start, size, stored, stored_bytes = self._buffer, 0, 0, 0, 0
        while self._filled - start >= protocol.REPLY.size and not self._is_over:
            size, version, operation, status, ledger_id, entry_id = protocol.REPLY.unpack_from(buffer, start)
            size += protocol.SIZE.size
            if version != protocol.VERSION or not protocol.REPLY.size <= size <= protocol.MAX_REPLY_BYTES:
                raise BookieProtocolError("bytes that are not the bookie protocol")
            if start + size > self._filled:
                break
            if operation != protocol.ADD:
                body = buffer[start + protocol.REPLY.size : start + size]
                self._take_read(operation, status, ledger_id, entry_id, body)
            elif status:
                self._take_failed_add(status, ledger_id, entry_id)
            else:
                adds = self._adds.take((ledger_id, entry_id))
                stored, stored_bytes = stored + 1, stored_bytes + adds.answered()
                adds.callback.stored(entry_id)
            start += size
        if stored:
            self._served(stored, stored_bytes)
        if size > len(buffer):
            self._buffer = memoryview(bytearray(size + _BUFFER_BYTES))
        if start or self._buffer is not buffer:
            self._buffer[: self._filled - start] = buffer[start : self._filled]
            self._filled -= start

    def _take_failed_add(self, status: int, ledger_id: int, entry_id: int) -> None:
        adds = self._adds.take((ledger_id, entry_id))
        if not (status == BookieStatus.TOO_MANY_REQUESTS and self._retry(adds.only(entry_id))):
            adds.callback.failed(BookieFailure(self.bookie, protocol.meaning(status), status))
        self._window.release(1, adds.answered())

    def _take_read(self, operation: int, status: int, ledger_id: int, entry_id: int, body: memoryview) -> None:
        parts: Iterable[memoryview]
        if operation == protocol.READ:
            read, parts = self._reads.take((ledger_id, entry_id)), [body]
        elif operation == protocol.BATCH_READ and len(body) >= protocol.REQUEST_ID.size:
            read = self._batches.take((protocol.REQUEST_ID.unpack_from(body)[0], entry_id))
            parts = itertools.islice(protocol.split_batch(body[protocol.REQUEST_ID.size :]), read.count_limit)
            self.has_read_a_batch = True
        else:
            raise BookieProtocolError(f"a reply of the unknown kind {operation}")
        if status != BookieStatus.TOO_MANY_REQUESTS:
            self._served(1, read.size_bytes)
        else:
            will_retry = self._retry(read)
            self._window.release(1, read.size_bytes)
            if will_retry:
                return
        if status:
            read.answer(BookieFailure(self.bookie, protocol.meaning(status), status))
            return
        entries: list[BookieEntry] = []
        fault = "an empty batch"
        try:
            for number, part in enumerate(parts, entry_id):
                entries.append(read.codec.decode(part, number))
        except BookieProtocolError as error:
            fault = str(error)
        read.answer(entries or BookieFailure(self.bookie, f"sent {fault}", corrupt=True))

    def _served(self, count: int, size_bytes: int) -> None:
        self._overloaded_at = None
        self._window.release(count, size_bytes)
        self._window.note_served(count)

    def _retry(self, refused: _Requests) -> bool:
        """Returns False for a request that the bookie has refused for too long."""
        if self._overloaded_at is None:
            self._overloaded_at = self._ticks
        if refused.refused_at is None:
            refused.refused_at = self._ticks
        elif self._ticks - refused.refused_at > _TICKS:
            return False
        if (pause_s := self._window.note_refused(refused)) is not None:
            self._loop.call_later(pause_s, self._resume)
        return True

    def _resume(self) -> None:
        self._window.resume()
        self._send_queued()

    def _queue(self, ledger_id: int, requests: _Requests) -> None:
        self._window.add(ledger_id, requests)
        self._send_queued()
        if not self._timer:
            self._timer = self._loop.call_later(self._timeout_s / _TICKS, self._tick)

    def _send_queued(self) -> None:
        while requests := self._window.take():
            if isinstance(requests, _Read):
                requests.waiting.add(requests.key, requests)
            elif isinstance(requests, _Adds) and requests.callback.needs(requests.entry_ids[0]):
                for entry_id in requests.entry_ids:
                    self._adds.add((requests.ledger_id, entry_id), requests)
            else:
                self._window.release(requests.count, requests.size_bytes)
                continue
            if not self._unsent:
                self._loop.call_soon(self._flush)
            self._unsent += requests.frames

    def _flush(self) -> None:
        if self._transport and self._unsent and not self._transport.is_closing():
            parts, self._unsent = self._unsent, []
            if sum(map(len, parts)) < _JOIN_BELOW_BYTES * len(parts):
                self._transport.write(b"".join(parts))
            else:
                self._transport.writelines(filter(None, parts))

    def _tick(self) -> None:
        """Counts ticks and not seconds, so a process that was itself paused does not blame the bookie."""
        self._timer, self._ticks = None, self._ticks + 1
        kinds = (self._adds, self._reads, self._batches)
        if max(waiting.tick() for waiting in kinds) >= _TICKS:
            self.end(f"did not answer within {self._timeout_s:g} s")
        elif not (self._window.is_holding or any(waiting.first for waiting in kinds)):
            self._overloaded_at = None
        elif self._overloaded_at is not None and self._ticks - self._overloaded_at > _TICKS:
            self.end(f"is overloaded, and has served nothing for {self._timeout_s:g} s")
        else:
            self._timer = self._loop.call_later(self._timeout_s / _TICKS, self._tick)
