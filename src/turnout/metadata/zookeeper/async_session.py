"""A connection to ZooKeeper as coroutines, over kazoo and its thread. Paths are whole: there is no chroot here.

Reads are repeated until they are answered or their time is up. A write is sent once. kazoo replaces an expired
session by itself, which suits reads; a session with a lease refuses writes from then on, until `renew`.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple, Protocol, Self

from kazoo import exceptions as zk
from kazoo.protocol.states import KazooState

from turnout.config.store_access import ServerAccess
from turnout.errors import MetadataError
from turnout.metadata.store import AccessDenied, LeaseLost, OutcomeUnknown, RequestTooLarge
from turnout.metadata.zookeeper.address import ZooKeeperAddress
from turnout.metadata.zookeeper.connector import ZooKeeperConnector
from turnout.metadata.zookeeper.kazoo_calls import (
    advice_on_silence,
    after_sync,
    dispose,
    explain_if_unreachable,
    new_client,
    refusal,
    transaction_of,
)
from turnout.metadata.zookeeper.transactions import DEFAULT_BUFFER_BYTES, HEADROOM_BYTES, Op, request_bytes
from turnout.runtime.tasks import wait_at_most

log = logging.getLogger(__name__)

_MIN_TIMEOUT_S: Final = 10.0
_PROBE_AFTER_S: Final = 0.5
_UNLEASED_TIMEOUT_S: Final = 15.0
_MAX_IN_FLIGHT: Final = 64
"""kazoo wakes its thread through a blocking socket, with a byte for each request. A few hundred would fill it."""

_UNANSWERED: Final = (zk.ConnectionLoss, zk.SessionMovedError, zk.OperationTimeoutError, TimeoutError)


class Stat(Protocol):
    """The fields of ZooKeeper's `Stat` that are used here, as kazoo names them."""

    version: int
    cversion: int
    ctime: int
    numChildren: int
    mzxid: int
    pzxid: int


class ZooKeeperRefusal(NamedTuple):
    """A step found the tree other than it expected, so the transaction did nothing."""

    step: Op
    error: Exception


class ZooKeeperSession:
    """One ZooKeeper session at a time, with the jobs of Pulsar's `PulsarZooKeeperClient` and `ZKSessionWatcher`.

    The lease is lost when a server says that the session has expired, or when none has been in reach for the length of
    the lease. No write is sent from then on, until `renew`. At most `_MAX_IN_FLIGHT` requests are unanswered at once.
    kazoo's thread passes all replies and events to the event loop, in their order.
    """

    def __init__(
        self, address: ZooKeeperAddress, lease_s: float | None, access: ServerAccess, is_creator_only: bool
    ) -> None:
        """With `is_creator_only`, the nodes that it creates are closed to every identity but its own."""
        self.name = f"ZooKeeper at {address.hosts}"
        self.buffer_bytes = DEFAULT_BUFFER_BYTES
        """What the servers' `jute.maxbuffer` is taken to be."""
        self._address = address
        self._connector = ZooKeeperConnector(access)
        self._is_creator_only = is_creator_only
        self._refusal: str | None = None
        """Why the servers turn this client away, while they do."""
        self._lease_s = lease_s
        self._timeout_s = max(_MIN_TIMEOUT_S, lease_s or 0)
        self._loop = asyncio.get_running_loop()
        self._client: Any = None
        self._in_flight = asyncio.Semaphore(_MAX_IN_FLIGHT)
        self._connected = asyncio.Event()
        self._down_since = self._loop.time()
        self._lease_timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._expired = False
        self._sending = threading.Lock()
        """Held to set `_expired`, and to test it and queue a write, so no write slips into the next session."""
        self.lease_lost = asyncio.Event()
        self.on_event: Callable[[str], None] = lambda _: None
        """Told the path of a watch that has fired, and so is gone."""
        self.on_connected: Callable[[], None] = lambda: None
        """Every watch is gone by then."""

    @classmethod
    async def open(
        cls, address: ZooKeeperAddress, lease_s: float | None, access: ServerAccess, is_creator_only: bool
    ) -> Self:
        session = cls(address, lease_s, access, is_creator_only)
        await session.renew()
        return session

    @property
    def connected(self) -> bool:
        return self._connected.is_set()

    @property
    def last_zxid(self) -> int:
        """Any read from now on sees at least this transaction."""
        return int(self._client.last_zxid)

    @property
    def credentials(self) -> tuple[int, bytes] | None:
        """The session's id and password, while it is connected."""
        return self._client.client_id  # type: ignore[no-any-return]

    async def renew(self) -> None:
        """Moves to a new session, and ends the former one."""
        fresh = await self._connect()
        former = self._client
        if former is not None:
            # A lease that was given up during an outage may have survived it. Only its owner can end it early.
            await wait_at_most(2, self._connected.wait())
        with self._sending:
            self._client, self._expired = fresh, False
            state = fresh.state
        self._connected.clear()
        self._down_since = self._loop.time()
        self._state_changed(fresh, state)
        if former is not None:
            await dispose(former)
        if not self._expired:
            self.lease_lost.clear()

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._lease_timer:
                self._lease_timer.cancel()
            self._connected.set()
            await dispose(self._client)

    async def get(self, path: str) -> tuple[bytes, Stat] | None:
        found = await self._read(path, lambda client: after_sync(client).get_async(path))
        return found and (found[0] or b"", found[1])

    async def children(self, path: str) -> list[str]:
        return await self._read(path, lambda client: after_sync(client).get_children_async(path or "/")) or []

    async def stat(self, path: str) -> Stat | None:
        stat: Stat | None = await self._read(path, lambda client: after_sync(client).exists_async(path or "/"))
        return stat

    async def watch(self, path: str) -> Stat | None:
        """Asks for one event when the node or its list of children next changes. Returns how it stands now."""
        if not await self._read(path, lambda client: client.exists_async(path or "/", self._on_watch)):
            return None
        found = await self._read(path, lambda client: client.get_children_async(path or "/", self._on_watch, True))
        return found[1] if found else None

    async def transact(self, steps: Sequence[Op]) -> list[Any] | ZooKeeperRefusal:
        """Returns the path that each step created or the `Stat` that it set."""
        if (size := request_bytes(steps)) > (limit := self.buffer_bytes - HEADROOM_BYTES):
            largest = max(steps, key=lambda step: len(step.value)).path
            raise RequestTooLarge(
                f"cannot write {largest}: the request has {size} bytes, and ZooKeeper takes {limit} "
                f"({limit / 2**20:.0f} MB). Raise jute.maxbuffer on its servers, and then metadataStoreMaxRequestBytes"
            )

        def send(client: Any) -> Any:
            with self._sending:
                self.check_lease()
                return transaction_of(client, steps, self._is_creator_only).commit_async()

        self.check_lease()
        try:
            results: list[Any] = await self._request(send)
            for step, result in zip(steps, results, strict=True):
                if isinstance(result, zk.NoNodeError | zk.NodeExistsError | zk.BadVersionError | zk.NotEmptyError):
                    return ZooKeeperRefusal(step, result)
                if isinstance(result, Exception) and not isinstance(result, zk.RolledBackError):
                    raise result
        except (*_UNANSWERED, zk.ConnectionClosedError):
            raise OutcomeUnknown(f"{self.name} did not answer a write to {steps[-1].path}") from None
        except zk.SessionExpiredError:
            if self._lease_s is None:
                raise MetadataError(f"the session with {self.name} expired before a write") from None
            self.lease_lost.set()
            raise LeaseLost from None
        except zk.KazooException as error:
            raise refusal(f"{self.name} refused a write to {steps[-1].path}", error) from None
        return results

    async def takes_largest_request(self) -> bool:
        """Tries a read of that size, which changes nothing. Twice, since a connection may break for other reasons."""
        path = "/" + "x" * (self.buffer_bytes - HEADROOM_BYTES)
        for _ in range(2):
            await self.stat("/")
            with suppress(*_UNANSWERED):
                await self._request(lambda client: client.exists_async(path))
                return True
        return False

    def check_lease(self) -> None:
        if self._expired or self.lease_lost.is_set():
            raise LeaseLost

    async def _read(self, path: str, send: Callable[[Any], Any]) -> Any:
        """Returns None for a missing node."""
        deadline = self._loop.time() + self._timeout_s
        while True:
            try:
                return await self._request(send)
            except zk.NoNodeError:
                return None
            except (*_UNANSWERED, zk.SessionExpiredError):
                if self._loop.time() >= deadline:
                    raise MetadataError(f"{self.name} did not answer a read of {path}") from None
                await asyncio.sleep(0.01)
            except zk.KazooException as error:
                raise refusal(f"{self.name} refused a read of {path}", error) from None

    async def _request(self, send: Callable[[Any], Any]) -> Any:
        """Raises `MetadataError` only when nothing was sent."""
        try:
            async with asyncio.timeout(self._timeout_s):
                await self._in_flight.acquire()
        except TimeoutError:
            raise MetadataError(f"{self.name} is not answering") from None
        try:
            await self._until_connected()
            request = send(self._client)
        except BaseException:
            self._in_flight.release()
            raise
        reply = self._loop.create_future()
        # A callback that held the request would form a cycle, and collecting thousands of those stalls the loop.
        request.rawlink(lambda answered: self._post(self._answered, answered, reply))
        async with asyncio.timeout(self._timeout_s):
            return await reply

    def _answered(self, request: Any, reply: asyncio.Future[Any]) -> None:
        self._in_flight.release()
        if reply.done():
            return
        if request.successful():
            reply.set_result(request.value)
        else:
            reply.set_exception(request.exception)

    async def _until_connected(self) -> None:
        try:
            while not self._connected.is_set():
                async with asyncio.timeout_at(self._down_since + self._timeout_s):
                    await self._connected.wait()
        except TimeoutError:
            down_s = self._loop.time() - self._down_since
            why = f": it {self._refusal}" if self._refusal else ""
            raise MetadataError(f"{self.name} has been out of reach for {down_s:.0f} s{why}") from None
        if self._closed:
            raise MetadataError(f"the session with {self.name} is closed")

    async def _connect(self) -> Any:
        settled = asyncio.Event()
        refusals: list[str] = []

        def on_refused(reason: str) -> None:
            if not settled.is_set():
                refusals.append(reason)
                settled.set()
            elif client is self._client and reason != self._refusal and not self.connected:
                log.warning("%s %s", self.name, reason)
                self._refusal = reason

        timeout_s = self._lease_s or _UNLEASED_TIMEOUT_S
        client = new_client(self._address, timeout_s, self._connector, lambda reason: self._post(on_refused, reason))

        def on_state(state: str) -> None:
            with self._sending:
                if state == KazooState.LOST and client is self._client and self._lease_s is not None:
                    self._expired = True
            self._post(settled.set)
            self._post(self._state_changed, client, state)

        client.add_listener(on_state)
        client.start_async()
        try:
            async with asyncio.timeout(_MIN_TIMEOUT_S):
                await wait_at_most(_PROBE_AFTER_S, settled.wait())
                if not settled.is_set():
                    await explain_if_unreachable(self._address, self.name)
                await settled.wait()
            if refusals:
                raise AccessDenied(f"{self.name} {refusals[0]}")
        except BaseException as error:
            await dispose(client)
            if isinstance(error, TimeoutError):
                advice = advice_on_silence(client)
                raise MetadataError(f"{self.name} did not answer within {_MIN_TIMEOUT_S:.0f} s{advice}") from None
            raise
        return client

    def _post(self, call: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so no one is waiting.
            self._loop.call_soon_threadsafe(call, *arguments)

    def _on_watch(self, event: Any) -> None:
        if event.path is not None:
            self._post(self.on_event, event.path.rstrip("/"))

    def _state_changed(self, client: Any, state: str) -> None:
        if client is not self._client or self._closed:
            return
        if self._lease_timer:
            self._lease_timer.cancel()
        if state == KazooState.CONNECTED:
            self._refusal = None
            self._connected.set()
            self.on_connected()
            return
        if self._connected.is_set():
            log.warning("lost the connection to %s; trying again", self.name)
            self._connected.clear()
            self._down_since = self._loop.time()
        if self._expired:
            self.lease_lost.set()
        elif self._lease_s is not None:
            # Only a server can say that a session has expired, and none may be in reach to say it.
            self._lease_timer = self._loop.call_later(self._lease_s, self.lease_lost.set)
