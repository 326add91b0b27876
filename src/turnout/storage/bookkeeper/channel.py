"""One connection to one bookie. Each request is answered once, and later: by the bookie, or when the channel ends."""

import asyncio
import itertools
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple, Protocol, Self, TypeVar, cast

from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.kernels.rows import ROW
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.digests import BookieEntry, EntryCodec, entry_id_of
from turnout.storage.bookkeeper.flow_control import FlowWindow
from turnout.storage.bookkeeper.handshake import BookieConnector, BookieRefusal
from turnout.storage.bookkeeper.protocol import BookieProtocolError, BookieStatus

T = TypeVar("T")
Key = tuple[int, int]

_BUFFER_BYTES: Final = 2**17
_JOIN_BELOW_BYTES: Final = 2**12
_TICKS: Final = 10
_UNASKED: Final = "a reply to nothing that was asked"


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


Answer = Callable[[T | BookieFailure], None]


class AddCallback(Protocol):
    """Is told what becomes of the entries that were sent to one bookie, like BookKeeper's `WriteCallback`."""

    def needs(self, entry_id: int) -> bool:
        """False once this entry and all after it need not be sent any more."""

    def stored(self, first: int, bitmap: int) -> None:
        """Bit n stands for the entry `first + n`."""

    def failed(self, failure: BookieFailure) -> None: ...


class _Requests:
    """Encoded requests that wait in the `FlowWindow` as one group."""

    __slots__ = ("count", "refused_at", "size_bytes")

    count: int
    size_bytes: int
    refused_at: int | None
    """The tick at which the bookie first refused it as overloaded."""

    def split(self, count: int) -> tuple[Self, Self]:
        raise ValueError("a single request has no parts")


class _Adds(_Requests):
    """Entries of one ledger, in rising order. Bit n of a bitmap stands for the entry `first + n`."""

    __slots__ = ("_bitmap", "_frames", "callback", "first", "ledger_id", "unanswered")

    def __init__(self, callback: AddCallback, ledger_id: int, first: int, bitmap: int, frames: EntryRange) -> None:
        self.callback, self.ledger_id, self.first, self._frames = callback, ledger_id, first, frames
        self.unanswered = self._bitmap = bitmap
        self.count, self.size_bytes, self.refused_at = frames.length, frames.size_bytes, None

    @property
    def encoded(self) -> bytes | memoryview:
        data = self._frames.data
        if self.size_bytes == len(data):
            return data
        start = ROW.unpack_from(self._frames.rows)[0]
        return memoryview(data)[start : start + self.size_bytes]

    def split(self, count: int) -> tuple[Self, Self]:
        others = self._frames[count:]
        second = entry_id_of(memoryview(others.data)[ROW.unpack_from(others.rows)[0] :])
        head = self._part(self.first, self._bitmap & (1 << second - self.first) - 1, self._frames[:count])
        return head, self._part(second, self._bitmap >> second - self.first, others)

    def only(self, entry_id: int) -> Self:
        at = (self._bitmap & (1 << entry_id - self.first) - 1).bit_count()
        return self._part(entry_id, 1, self._frames[at : at + 1])

    def _part(self, first: int, bitmap: int, frames: EntryRange) -> Self:
        part = type(self)(self.callback, self.ledger_id, first, bitmap, frames)
        part.refused_at = self.refused_at
        return part


class _Read(_Requests):
    """One read of an entry or of a batch. Its reply is found in `waiting`, under `key`."""

    __slots__ = ("answer", "decode", "frames", "key", "waiting")

    def __init__(
        self,
        frames: list[bytes],
        waiting: "_PendingReads",
        key: Key,
        decode: Callable[[memoryview], T],
        answer: Answer[T],
    ) -> None:
        self.frames, self.waiting, self.key = frames, waiting, key
        self.decode: Callable[[memoryview], object] = decode
        self.answer: Answer[Any] = answer
        self.count, self.size_bytes, self.refused_at = 1, sum(map(len, frames)), None


class _PendingReplies(ABC):
    """The requests of one kind that have been sent and not answered.

    A reply names only a ledger and an entry, so requests that look alike are answered in the order of their sending.
    """

    _oldest: object = None
    _ticks = 0

    @abstractmethod
    def oldest(self) -> object:
        """Something that is equal for as long as one request is the oldest, or None if there is none."""

    def tick(self) -> int:
        """Returns for how many ticks one request has been the oldest."""
        oldest = self.oldest()
        self._ticks = self._ticks + 1 if oldest is not None and oldest == self._oldest else 0
        self._oldest = oldest
        return self._ticks


class _PendingReads(_PendingReplies):
    def __init__(self) -> None:
        self._first: dict[Key, _Read] = {}
        self._others: dict[Key, deque[_Read]] = {}

    def add(self, read: _Read) -> None:
        if read.key in self._first:
            self._others.setdefault(read.key, deque()).append(read)
        else:
            self._first[read.key] = read

    def take(self, key: Key) -> _Read:
        try:
            read = self._first.pop(key)
        except KeyError:
            raise BookieProtocolError(_UNASKED) from None
        if self._others and key in self._others:
            self._first[key] = self._others[key].popleft()
            if not self._others[key]:
                del self._others[key]
        return read

    def take_all(self) -> list[_Read]:
        reads = [*self._first.values(), *itertools.chain(*self._others.values())]
        self._first, self._others = {}, {}
        return reads

    def oldest(self) -> object:
        return next(iter(self._first.values()), None)


class _SentAdds(_PendingReplies):
    """Each group is here until all of its entries have been answered."""

    def __init__(self) -> None:
        self._groups: dict[_Adds, None] = {}
        """In the order of their sending."""
        self._of_ledger: dict[int, list[_Adds]] = {}

    def add(self, adds: _Adds) -> None:
        self._groups[adds] = None
        self._of_ledger.setdefault(adds.ledger_id, []).append(adds)

    def take(self, ledger_id: int, first: int, bitmap: int) -> tuple[_Adds, int, int]:
        """Finds the oldest group that waits for any of these entries, and counts those as answered.

        Returns the group, those entries as a bitmap of the group's, and what is left of `bitmap`.
        """
        groups = self._of_ledger.get(ledger_id, [])
        for adds in groups:
            if (ahead := adds.first - first) >= 0:
                if answered := bitmap >> ahead & adds.unanswered:
                    bitmap ^= answered << ahead
                    break
            elif found := adds.unanswered >> -ahead & bitmap:
                answered, bitmap = found << -ahead, bitmap ^ found
                break
        else:
            raise BookieProtocolError(_UNASKED)
        adds.unanswered ^= answered
        if not adds.unanswered:
            del self._groups[adds]
            groups.remove(adds)
            if not groups:
                del self._of_ledger[ledger_id]
        return adds, answered, bitmap

    def take_all(self) -> list[_Adds]:
        groups = list(self._groups)
        self._groups, self._of_ledger = {}, {}
        return groups

    def oldest(self) -> object:
        return next(((adds, adds.unanswered & -adds.unanswered) for adds in self._groups), None)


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
        self._unsent: list[bytes | memoryview] = []
        self._window: FlowWindow[_Requests] = FlowWindow()
        self._adds, self._reads, self._batches = _SentAdds(), _PendingReads(), _PendingReads()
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

    def add(self, callback: AddCallback, ledger_id: int, first: int, bitmap: int, frames: EntryRange) -> None:
        """The frames lie end to end. They add the entry `first`, and `first + n` for each other bit n that is set."""
        self._queue(ledger_id, _Adds(callback, ledger_id, first, bitmap, frames))

    def read(
        self,
        ledger_id: int,
        entry_id: int,
        codec: EntryCodec,
        answer: Answer[BookieEntry],
        fence: bool = False,
        padded_to_bytes: int = 0,
    ) -> None:
        request = protocol.read(ledger_id, entry_id, codec.master_key if fence else b"")
        frames = protocol.padded(request, padded_to_bytes)
        decode = partial(codec.decode, entry_id=entry_id)
        self._queue(ledger_id, _Read(frames, self._reads, (ledger_id, entry_id), decode, answer))

    def read_batch(
        self, ledger_id: int, first: int, count: int, max_bytes: int, codec: EntryCodec, answer: Answer[Sequence[bytes]]
    ) -> None:
        request_id = next(self._request_ids)
        frames = [protocol.batch_read(ledger_id, first, request_id, count, max_bytes)]
        decode = partial(codec.decode_batch, first=first, count=count)
        read = _Read(frames, self._batches, (request_id, first), decode, answer)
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
        requests: list[_Requests] = [*self._adds.take_all(), *self._reads.take_all(), *self._batches.take_all()]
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
        buffer, start, size = self._buffer, 0, 0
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
                start += self._take_stored(buffer[start : self._filled].tobytes())
                continue
            start += size
        if size > len(buffer):
            self._buffer = memoryview(bytearray(size + _BUFFER_BYTES))
        if start or self._buffer is not buffer:
            self._buffer[: self._filled - start] = buffer[start : self._filled]
            self._filled -= start

    def _take_stored(self, replies: bytes) -> int:
        """Takes all replies up to the first that does not say "stored". Returns their size."""
        runs, used_bytes = core.scan_add_replies(replies)
        if not runs:
            raise BookieProtocolError("bytes that are not the bookie protocol")
        released_bytes = 0
        for ledger_id, first, bitmap in runs:
            left = bitmap
            while left:
                adds, answered, left = self._adds.take(ledger_id, first, left)
                released_bytes += 0 if adds.unanswered else adds.size_bytes
                adds.callback.stored(adds.first, answered)
        self._served(used_bytes // protocol.REPLY.size, released_bytes)
        return used_bytes

    def _take_failed_add(self, status: int, ledger_id: int, entry_id: int) -> None:
        adds, _, _ = self._adds.take(ledger_id, entry_id, 1)
        if not (status == BookieStatus.TOO_MANY_REQUESTS and self._retry(adds.only(entry_id))):
            adds.callback.failed(BookieFailure(self.bookie, protocol.meaning(status), status))
        self._window.release(1, 0 if adds.unanswered else adds.size_bytes)

    def _take_read(self, operation: int, status: int, ledger_id: int, entry_id: int, body: memoryview) -> None:
        if operation == protocol.READ:
            read = self._reads.take((ledger_id, entry_id))
        elif operation == protocol.BATCH_READ and len(body) >= protocol.REQUEST_ID.size:
            read = self._batches.take((protocol.REQUEST_ID.unpack_from(body)[0], entry_id))
            body = body[protocol.REQUEST_ID.size :]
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
        try:
            found = read.decode(body)
        except BookieProtocolError as error:
            found = BookieFailure(self.bookie, f"sent {error}", corrupt=True)
        read.answer(found)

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
        is_flush_due = bool(self._unsent)
        while requests := self._window.take():
            if isinstance(requests, _Adds) and requests.callback.needs(requests.first):
                self._adds.add(requests)
                self._unsent.append(requests.encoded)
            elif isinstance(requests, _Read):
                requests.waiting.add(requests)
                self._unsent += requests.frames
            else:
                self._window.release(requests.count, requests.size_bytes)
        if self._unsent and not is_flush_due:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if self._transport and self._unsent and not self._transport.is_closing():
            parts, self._unsent = self._unsent, []
            if sum(map(len, parts)) < _JOIN_BELOW_BYTES * len(parts):
                self._transport.write(b"".join(parts))
            else:
                self._transport.writelines(parts)

    def _tick(self) -> None:
        """Counts ticks and not seconds, so a process that was itself paused does not blame the bookie."""
        self._timer, self._ticks = None, self._ticks + 1
        kinds = (self._adds, self._reads, self._batches)
        if max(waiting.tick() for waiting in kinds) >= _TICKS:
            self.end(f"did not answer within {self._timeout_s:g} s")
        elif not (self._window.is_holding or any(waiting.oldest() for waiting in kinds)):
            self._overloaded_at = None
        elif self._overloaded_at is not None and self._ticks - self._overloaded_at > _TICKS:
            self.end(f"is overloaded, and has served nothing for {self._timeout_s:g} s")
        else:
            self._timer = self._loop.call_later(self._timeout_s / _TICKS, self._tick)
