"""Which brokers are alive, and which of them leads. Both are leased records."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.config.listeners import AdvertisedListener
from turnout.errors import BadSettings, Conflict, MetadataError, NotAllowed, NotFound, Unavailable
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Put, VersionConflict
from turnout.model import json_records
from turnout.runtime import clock, randomness
from turnout.runtime.tasks import for_each, wait_at_most, wait_for_event

log = logging.getLogger(__name__)

_LAST_WRITE_S: Final = 2.0


class BrokerRef(msgspec.Struct, frozen=True):
    """One incarnation of a broker: its address, for the length of one lease."""

    id: str
    """`host:webPort`."""
    incarnation: str = msgspec.field(name="life")
    """New with each lease, so that a restarted broker does not inherit what its former self owned."""


class BrokerInfo(json_records.TurnoutRecord, frozen=True):
    """A live broker's leased record: Pulsar's `BrokerLookupData`."""

    ref: BrokerRef
    service_url: str
    web_url: str
    """Both are the TLS ones, if it has no plain port."""
    storage_epoch: int = -1
    """The broker has no open ledger from an earlier epoch."""
    service_url_tls: str | None = None
    web_url_tls: str | None = None
    listeners: tuple[AdvertisedListener, ...] = ()
    load: float = 0
    drained: bool = False
    leaving: bool = False
    """It is shutting down."""
    adopts_in_groups: bool = False
    """It can be given a bundle's topics a group at a time, which the first release cannot."""

    def listener(self, name: str) -> AdvertisedListener:
        """Where a client reaches it that asks by this name, or by none."""
        if not name:
            return AdvertisedListener("", self.service_url, self.service_url_tls)
        if found := next((each for each in self.listeners if each.name == name), None):
            return found
        raise NotAllowed(f"the broker {self.ref.id} has no advertised listener named {name[:80]!r}")

    def web(self, *, secure: bool) -> str:
        """One who came by TLS is never sent to a plain port."""
        if secure and not self.web_url_tls:
            raise Unavailable(f"the broker {self.ref.id} has no TLS port. Set webServicePortTls there")
        return self.web_url_tls if secure and self.web_url_tls else self.web_url

    @property
    def is_pulsar(self) -> bool:
        """Whether it is a broker of the Apache Pulsar cluster that this one has joined."""
        return False

    @property
    def takes_bundles(self) -> bool:
        return not (self.drained or self.leaving)


class BrokerStart(json_records.TurnoutRecord, frozen=True):
    """It is written when a broker joins, and deleted when it stops cleanly. So it outlives a broker that dies."""

    web_url: str
    service_url: str
    started_at_ms: int


class _Leader(json_records.TurnoutRecord, frozen=True):
    ref: BrokerRef


def _start_path(broker_id: str) -> str:
    return f"{paths.STARTED_BROKERS}/{broker_id}"


def _drained_path(broker_id: str) -> str:
    return f"{paths.DRAINED}/{broker_id}"


class Membership:
    """This broker's record, and its view of the others: Pulsar's `BrokerRegistryImpl` and `LeaderElectionService`.

    A broker is alive, or leads, for exactly as long as its leased record exists. Only a broker writes its own record.
    Being drained is also stored apart from the lease, so that it lasts across restarts.
    """

    def __init__(self, store: MetadataStore, me: BrokerInfo) -> None:
        self._store = store
        self._publishing = asyncio.Lock()
        self.me = msgspec.structs.replace(me, adopts_in_groups=True)
        self._start = BrokerStart(me.web_url, me.service_url, clock.time_ms())
        self._has_joined = False
        self.begin_incarnation()

    @property
    def ref(self) -> BrokerRef:
        """This broker's present incarnation."""
        return self.me.ref

    def begin_incarnation(self) -> None:
        """Comes before each new lease."""
        self.me = msgspec.structs.replace(self.me, ref=BrokerRef(self.ref.id, randomness.random_hex(6)))

    async def join(self, wait_s: float) -> None:
        """Registers under the current lease, once that of a former broker at this address ends. It can be repeated."""
        drained = (await self._store.get(_drained_path(self.ref.id))).version != ABSENT
        self.me = msgspec.structs.replace(self.me, drained=drained)
        started = Put(_start_path(self.ref.id), json_records.encode(self._start))
        try:
            async with asyncio.timeout(wait_s):
                await self._acquire(f"{paths.BROKERS}/{self.ref.id}", self.me, started)
            self._has_joined = True
        except TimeoutError:
            raise BadSettings(
                f"another live broker is registered as {self.ref.id}. Give this one its own advertisedAddress or "
                "webServicePort. If that broker has just died, wait until its metadata session has expired"
            ) from None

    async def note_clean_stop(self) -> None:
        """Comes last in a stop. If the store is away, the broker counts as one that has died."""
        if self._has_joined:
            with suppress(MetadataError):
                await wait_at_most(_LAST_WRITE_S, self._store.commit(Delete(_start_path(self.ref.id))))

    async def starts(self) -> dict[str, BrokerStart]:
        """By id, the brokers that have started and not stopped cleanly. One of an earlier release leaves no record."""
        names = await self._store.children(paths.STARTED_BROKERS)
        found = zip(names, await for_each(map(_start_path, names), self._store.get), strict=True)
        return {name: json_records.decode(it.value, BrokerStart, _start_path(name)) for name, it in found if it.value}

    async def forget_dead(self, broker_id: str) -> None:
        """For a broker that has died, and is not coming back."""
        if broker_id not in await self._store.children(paths.STARTED_BROKERS):
            raise NotFound(f"no broker {broker_id[:100]!r} has died. `turnout admin health` names those that have")
        try:
            await self._store.commit(Delete(_start_path(broker_id)), Check(f"{paths.BROKERS}/{broker_id}", ABSENT))
        except VersionConflict:
            raise Conflict(
                f"cannot forget broker {broker_id}: it is still registered. Stop it, or if it has just died, wait "
                "until its metadata session has expired"
            ) from None

    async def publish(self, **changes: object) -> None:
        async with self._publishing:
            me = msgspec.structs.replace(self.me, **changes)
            await self._store.commit(Put(f"{paths.BROKERS}/{me.ref.id}", json_records.encode(me), leased=True))
            self.me = msgspec.structs.replace(self.me, **changes)

    async def set_drained(self, drained: bool) -> None:
        path = _drained_path(self.ref.id)
        await self._store.commit(
            Put(path, json_records.encode(json_records.TurnoutRecord())) if drained else Delete(path)
        )
        await self.publish(drained=drained)

    async def forget_drained(self, broker_id: str) -> None:
        """For a broker that is not running."""
        if broker_id not in await self._store.children(paths.DRAINED):
            raise NotFound(f"there is no broker {broker_id[:100]!r}, live or drained")
        await self._store.commit(Delete(_drained_path(broker_id)))

    async def find(self, name: str) -> BrokerInfo | None:
        """As `get`, for a name that a user typed."""
        return await self.get(name) if name in await self._store.children(paths.BROKERS) else None

    async def get(self, broker_id: str) -> BrokerInfo | None:
        record = await self._store.get(path := f"{paths.BROKERS}/{broker_id}")
        return None if record.version == ABSENT else json_records.decode(record.value, BrokerInfo, path)

    async def if_alive(self, ref: BrokerRef) -> BrokerInfo | None:
        broker = await self.get(ref.id)
        return broker if broker and broker.ref == ref else None

    async def live(self) -> list[BrokerInfo]:
        brokers = await asyncio.gather(*map(self.get, await self._store.children(paths.BROKERS)))
        return [broker for broker in brokers if broker]

    async def leader(self) -> BrokerInfo | None:
        record = await self._store.get(paths.LEADER)
        if record.version == ABSENT:
            return None
        return await self.if_alive(json_records.decode(record.value, _Leader, paths.LEADER).ref)

    async def lead(self, duties: Callable[[], Awaitable[object]]) -> None:
        """Waits to become leader, then does its duties until cancelled, as it must be when the lease ends."""
        while True:
            try:
                await self._acquire(paths.LEADER, _Leader(self.ref))
                break
            except MetadataError as error:
                log.warning("cannot take part in the leader election: %s", error)
                await asyncio.sleep(1)
        await duties()

    async def _acquire(self, path: str, record: BrokerInfo | _Leader, *also: Put) -> None:
        """Waits for a leased record. One with this incarnation is its own, from a write that got no reply."""
        value = json_records.encode(record)
        with self._store.watching(path) as changed:
            while (found := await self._store.get(path)).value != value:
                if found.version != ABSENT and json_records.decode(found.value, type(record), path).ref != record.ref:
                    await wait_for_event(changed, 1)
                    continue
                try:
                    await self._store.commit(Put(path, value, found.version, leased=True), *also)
                except VersionConflict:
                    continue
