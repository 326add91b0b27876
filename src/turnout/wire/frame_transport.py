"""One socket: frames in, bytes out, and back-pressure both ways. It knows nothing of what commands mean.

Reading pauses for the reasons in `PauseReason`. None of them waits for anything that the client has yet to send.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from enum import Enum
from typing import Final, cast

from prometheus_client import Gauge

from turnout.auth.authenticator import Certificate
from turnout.kernels import core
from turnout.kernels.rows import AckGroup, SendGroup
from turnout.protocol.frames import FRAME_PADDING_BYTES, FrameParser, MalformedFrame, encode
from turnout.protocol.pb.wire_pb2 import Empty
from turnout.runtime import clock
from turnout.runtime.tasks import wait_at_most
from turnout.wire.connection_limits import SMALL_FRAME_BYTES, ConnectionLimits

log = logging.getLogger(__name__)

_PING: Final = encode(ping=Empty())
_HANDSHAKE_BYTES: Final = 64 * 1024
_FLUSH_BYTES: Final = 256 * 1024
_JOINED_BYTES: Final = 16 * 1024
"""Parts that are smaller than this on average are joined. With TLS, each part would take a record of its own."""
_MANY_PRODUCERS: Final = 16
_LARGE_READ_BYTES: Final = 32 * 1024
_GATHER_BYTES: Final = 2**20
_GATHER_S: Final = 0.001
"""A read costs some time for each producer in it. So where there are many, a large read waits for those that follow."""
_WRITE_BUFFER_BYTES: Final = 2**20
"""Above this, consumers on the connection are sent nothing more."""
_UNSTORED_BYTES: Final = 8 * 2**20
_LINGER_S: Final = 1.0
_TURN_S: Final = 0.01
"""For how long one connection's frames are handled before the others get a turn."""
_LOOK_S: Final = 1.0
_STUCK_S: Final = 10.0


class PauseReason(Enum):
    """Why a connection is not being read."""

    TURN = "the broker is still handling what it has read"
    """Ends when all of that is handled, which goes on in each turn of the loop."""
    SENDS = "too many of its sends wait for storage"
    """Ends as they are stored, or once those of a topic that cannot take them have been set aside."""
    ROOM = "other connections' large frames fill the publish buffer"
    """Ends as those frames are finished, or their connections are closed for stalling."""
    REPLIES = "it does not read what it is sent"
    """Ends when it does. If it never does, it is closed as silent."""


_STUCK: Final = Gauge("turnout_stuck_connections", "Connections that have not been read for 10 seconds.", ["reason"])
_OPEN: Final = Gauge("pulsar_active_connections", "Open connections of the binary protocol.")


class PublishBuffer:
    """The sends in memory, over all connections.

    Those that wait for disk pause their connection when there are too many. Those that wait for their topic, because
    of its publish rate or a storage failure, are set aside, and pause no one. Once those take half of the capacity,
    each producer with such sends is stopped. What it has sent is still set aside, up to four times the capacity.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.set_aside_bytes = 0
        self.paused: set[FrameTransport] = set()


class FrameTransport(asyncio.Protocol, ABC):
    """The socket's side of a connection, which in Pulsar is Netty's pipeline and `PulsarHandler`.

    Frames are handled in order, in turns of bounded length, so one client cannot hold up the others. The socket is read
    exactly while there is no `PauseReason`.
    """

    def __init__(
        self,
        max_message_bytes: int,
        buffer: PublishBuffer,
        limits: ConnectionLimits,
        open_connections: dict["FrameTransport", None],
    ) -> None:
        self.address = self.host = ""
        self._limits = limits
        self._has_asked_for_room = False
        self._reads = self._reads_at_last_look = 0
        self.writable = True
        self.closed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._open_connections = open_connections
        self._parser = FrameParser(max_message_bytes + FRAME_PADDING_BYTES)
        self._max_backlog_bytes = 2 * max_message_bytes + 8 * _WRITE_BUFFER_BYTES
        self._transport: asyncio.Transport
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._buffer = buffer
        self._unstored_bytes = 0
        self._pauses: set[PauseReason] = set()
        self._paused_at = 0.0
        self._pause_timer: asyncio.TimerHandle | None = None
        self._stuck_for: PauseReason | None = None
        self._unhandled: deque[Iterator[None]] = deque()
        self._gathered: list[bytes] = []
        self._gathers = False
        """Whether its last read seemed to be from many producers."""
        self._turn_ends_at = 0.0
        self._heard: asyncio.Event | None = None
        """While someone waits for a sign of life."""
        self._is_connected = False
        self._silent_checks = 0
        self._ending = False
        self._pings: deque[asyncio.Event] = deque()
        """Those that have no pong yet, oldest first."""

    @abstractmethod
    def _handle(self, frames: list[SendGroup | AckGroup | tuple[bytes, bytes]]) -> Iterator[None]:
        """Yields when its turn is over, and other work must come in between."""

    @abstractmethod
    def _close_handles(self) -> Iterator[None]:
        """Closes all that the client had open. Yields wherever other work may come in between."""

    @abstractmethod
    def _set_aside_delayed_sends(self) -> None: ...

    @abstractmethod
    def _became_writable(self) -> None: ...

    @property
    def is_secure(self) -> bool:
        return self._transport.get_extra_info("sslcontext") is not None

    @property
    def certificate(self) -> Certificate:
        return cast(Certificate, self._transport.get_extra_info("peercert"))

    @property
    def is_held_back(self) -> bool:
        return bool(self._pauses - {PauseReason.REPLIES})

    @property
    def stuck_reason(self) -> str | None:
        return self._stuck_for.value if self._stuck_for else None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        self.host, port, *_ = transport.get_extra_info("peername") or ("", 0)
        self.address = f"/{self.host}:{port}"
        self._limits.acceptor.enter(self, self.abort)
        self._open_connections[self] = None
        _OPEN.inc()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._parser.buffered_bytes and not self._ending:
            log.warning("%s closed its connection in the middle of a frame", self.address)
        self._ending, self.writable = True, False
        self._open_connections.pop(self, None)
        _OPEN.dec()
        self._buffer.paused.discard(self)
        self._parser = FrameParser(0)  # Half a frame would stay until the garbage collector found this connection.
        self._limits.forget(self)
        self._gathered.clear()
        self._unhandled.clear()
        self._pauses.clear()
        self._note_stuck(None)
        self._note_life()
        while self._pings:
            self._note_pong()
        self._go_on_closing(self._close_handles())

    def _go_on_closing(self, steps: Iterator[None]) -> None:
        self._turn_ends_at = clock.monotonic() + _TURN_S
        for _ in steps:
            if self._is_turn_over():
                self._loop.call_soon(self._go_on_closing, steps)
                return
        self.closed.set()

    def _is_turn_over(self) -> bool:
        return clock.monotonic() > self._turn_ends_at

    def data_received(self, data: bytes) -> None:
        if self._ending:
            return
        self._reads += 1
        self._note_life()
        self._gathered.append(data)
        if not self._gathers or len(data) < _LARGE_READ_BYTES or sum(map(len, self._gathered)) >= _GATHER_BYTES:
            self._take_gathered()
        elif len(self._gathered) == 1:
            self._loop.call_later(_GATHER_S, self._take_gathered)

    def eof_received(self) -> None:
        self._take_gathered()

    def _take_gathered(self) -> None:
        reads, self._gathered = self._gathered, []
        if reads and not self._ending:
            self._unhandled.append(self._receive(b"".join(reads)))
            if len(self._unhandled) == 1:
                self._take_turn()

    def _take_turn(self) -> None:
        self._turn_ends_at = clock.monotonic() + _TURN_S
        try:
            while self._unhandled and not self._ending:
                for _ in self._unhandled[0]:
                    if self._is_turn_over():
                        self._pause(PauseReason.TURN)
                        self._loop.call_soon(self._take_turn)
                        return
                self._unhandled.popleft()
        except MalformedFrame as error:
            self.refuse(str(error))
        except Exception:
            log.exception("closing the connection of %s, after a failure in the broker", self.address)
            self.abort()
        self._unhandled.clear()
        self._resume(PauseReason.TURN)

    def _receive(self, data: bytes) -> Iterator[None]:
        yield from self._handle(frames := self._parser.split(data, core.scan_frames))
        self._gathers = len(frames) >= _MANY_PRODUCERS and SendGroup in map(type, frames)
        if self._parser.error:
            raise self._parser.error
        if not self._is_connected:
            if self._parser.buffered_bytes > _HANDSHAKE_BYTES:
                raise MalformedFrame("its first frame is too large to be a CONNECT")
            return
        if frames:  # Only a whole frame is a sign of life, so that none can be drawn out for ever.
            self._silent_checks = 0
            if self._has_asked_for_room:
                self._has_asked_for_room = False
                self._limits.release(self)
                self.read_on()
        if self._parser.buffered_bytes > SMALL_FRAME_BYTES and not self._has_asked_for_room:
            self._has_asked_for_room = True
            if not self._limits.reserve(self, self._parser.needed_bytes):
                self._pause(PauseReason.ROOM)
        yield  # The loop may read one socket many times in a row.

    def read_on(self) -> None:
        self._reads += 1
        self._resume(PauseReason.ROOM)

    def has_stalled(self) -> bool:
        before, self._reads_at_last_look = self._reads_at_last_look, self._reads
        return before == self._reads and not self.is_held_back

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = not self._ending
        self._resume(PauseReason.REPLIES)
        self._became_writable()

    def write(self, data: bytes) -> None:
        """All that is written in one turn of the loop goes out in one call."""
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(data)
        self._outgoing_bytes += len(data)
        if self._outgoing_bytes >= _FLUSH_BYTES:
            self._flush()

    def count_unstored(self, change_bytes: int) -> None:
        buffer = self._buffer
        self._unstored_bytes += change_bytes
        buffer.used_bytes += change_bytes
        if change_bytes > 0:
            if self._unstored_bytes > _UNSTORED_BYTES or buffer.used_bytes > buffer.capacity_bytes:
                buffer.paused.add(self)
                self._pause(PauseReason.SENDS)
        elif buffer.paused:
            has_room = buffer.used_bytes <= buffer.capacity_bytes // 2
            for connection in list(buffer.paused) if has_room else (self,):
                # One with nothing waiting always goes on, so a topic that is stuck cannot stop the others.
                if connection._unstored_bytes <= (_UNSTORED_BYTES // 2 if has_room else 0):
                    buffer.paused.discard(connection)
                    connection._resume(PauseReason.SENDS)

    @property
    def is_short_of_room(self) -> bool:
        return self._buffer.set_aside_bytes > self._buffer.capacity_bytes // 2

    def set_aside(self, change_bytes: int) -> bool:
        buffer = self._buffer
        if has_room := change_bytes <= 0 or buffer.set_aside_bytes + change_bytes <= 4 * buffer.capacity_bytes:
            buffer.set_aside_bytes += change_bytes
        return has_room

    async def close_if_dead(self, timeout_s: float) -> bool:
        if not self._ending:
            if not (heard := self._heard):
                heard = self._heard = asyncio.Event()
                self._ping()
            await wait_at_most(timeout_s, heard.wait())
            await wait_at_most(_TURN_S, heard.wait())  # After a stall of our own, timers run before sockets are read.
            if not (heard.is_set() or self.is_held_back):
                self.refuse(f"it has not answered a ping for {timeout_s:g} s, and another client needs its place")
        if self._ending:
            await wait_at_most(timeout_s, self.closed.wait())
        return self.closed.is_set()

    def check_alive(self) -> None:
        """Called once each keep-alive interval."""
        if self.is_held_back:
            # Its pings and pongs are among what we do not read. Ours show it that we live, and fail if it has gone.
            self._ping()
            return
        self._silent_checks += 1
        if self._silent_checks > 2:
            log.warning("closing the connection of %s: it has been silent for too long", self.address)
            self.abort()
        elif self._silent_checks == 2 and self._is_connected:
            self._ping()

    async def round_trip(self) -> None:
        if self in self._open_connections:
            await self._ping().wait()

    def refuse(self, reason: str) -> None:
        if not self._ending:
            log.warning("closing the connection of %s: %s", self.address, reason)
            self._flush()
            self.abort()

    def refuse_with(self, last_frame: bytes, reason: str) -> None:
        """As `refuse`, for a peer that should get to read why."""
        if not self._ending:
            log.warning("closing the connection of %s: %s", self.address, reason)
            self.write(last_frame)
            self.finish()
            self._loop.call_later(_LINGER_S, self.abort)

    def finish(self) -> None:
        """Sends what is left, and then the end of the stream. What the peer still sends is read and dropped."""
        self._flush()
        if not self._ending:
            self._ending = True
            for reason in list(self._pauses):
                self._resume(reason)
            if self._transport.can_write_eof():
                self._transport.write_eof()
            else:
                self._transport.close()

    def abort(self) -> None:
        self._ending = True
        self._transport.abort()

    def _ping(self) -> asyncio.Event:
        self._pings.append(answered := asyncio.Event())
        self.write(_PING)
        return answered

    def _note_life(self) -> None:
        if self._heard:
            self._heard.set()
            self._heard = None

    def _note_pong(self) -> None:
        if self._pings:
            self._pings.popleft().set()

    def _flush(self) -> None:
        outgoing, size_bytes, self._outgoing, self._outgoing_bytes = self._outgoing, self._outgoing_bytes, [], 0
        if outgoing and not self._ending and not self._transport.is_closing():
            if size_bytes < _JOINED_BYTES * len(outgoing):
                self._transport.write(b"".join(outgoing))
            else:
                self._transport.writelines(outgoing)
            # Deliveries stop long before this. Only a peer that asks and never reads gets here.
            if not self.writable and self._transport.get_write_buffer_size() > self._max_backlog_bytes:
                self._pause(PauseReason.REPLIES)

    def _pause(self, reason: PauseReason) -> None:
        if self._ending or self._transport.is_closing():
            return
        if not self._pauses:
            self._transport.pause_reading()
            self._paused_at = clock.monotonic()
            self._pause_timer = self._pause_timer or self._loop.call_later(_LOOK_S, self._look_at_pause)
        self._pauses.add(reason)

    def _resume(self, reason: PauseReason) -> None:
        if reason in self._pauses:
            self._pauses.remove(reason)
            if not self._pauses:
                self._note_stuck(None)
                if not self._transport.is_closing():
                    self._transport.resume_reading()

    def _look_at_pause(self) -> None:
        self._pause_timer = self._loop.call_later(_LOOK_S, self._look_at_pause) if self._pauses else None
        if PauseReason.SENDS in self._pauses:
            self._set_aside_delayed_sends()
        if self._pauses and clock.monotonic() - self._paused_at >= _STUCK_S:
            self._note_stuck(next(reason for reason in PauseReason if reason in self._pauses))

    def _note_stuck(self, reason: PauseReason | None) -> None:
        if reason is self._stuck_for:
            return
        if self._stuck_for:
            _STUCK.labels(self._stuck_for.name.lower()).dec()
        if reason:
            _STUCK.labels(reason.name.lower()).inc()
            log.warning("the connection of %s has not been read for %d s: %s", self.address, _STUCK_S, reason.value)
        self._stuck_for = reason
