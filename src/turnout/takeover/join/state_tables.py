"""The two places in which Pulsar's extensible load manager can keep its table of bundles' states."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final

import msgspec

from turnout.client.single_producer import SingleProducer
from turnout.client.table_reader import TableReader
from turnout.errors import TurnoutError, Unavailable
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, Check, MetadataStore, Record, VersionConflict, Versioned
from turnout.model import json_records
from turnout.protocol.names import TopicName
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import wait_at_most
from turnout.takeover.join import service_unit_state
from turnout.takeover.join.pulsar_cluster import PulsarCluster
from turnout.takeover.join.service_unit_state import UnitState

log = logging.getLogger(__name__)

_TOPIC: Final = TopicName.parse("persistent://pulsar/system/loadbalancer-service-unit-state")
_ROOT: Final = "/service_unit_state"
_CALL_TIMEOUT_S: Final = 5.0
_READ_TIMEOUT_S: Final = 30.0
_REFRESH_TIMEOUT_S: Final = 1.0


class StateTable(ABC):
    """The states by bundle: Pulsar's `ServiceUnitStateTableView`."""

    needs_pulsar = False
    """Whether it can be reached only through a Pulsar broker."""

    def __init__(self) -> None:
        self.on_change: Callable[[str | None], None] = lambda _: None

    @abstractmethod
    async def get(self, key: str, *, fresh: bool = False) -> UnitState | None: ...

    @abstractmethod
    async def put(self, key: str, state: UnitState) -> None:
        """Afterwards `get` shows this state, unless another has come first."""

    async def prepare(self) -> None:  # noqa: B027
        """Raises if `put` could not work just now."""

    async def catch_up(self) -> None:  # noqa: B027
        """Raises if `get` may be behind."""

    async def run(self) -> None:
        await asyncio.Future()


class TopicStateTable(StateTable):
    """The table in a system topic, which Pulsar's leader serves.

    While the topic is out of reach, it shows the states that it last saw. After each interruption it reads the topic
    again from the start, and shows the result only when it has reached the end.
    """

    needs_pulsar = True

    def __init__(self, pulsar: PulsarCluster) -> None:
        super().__init__()
        self._pulsar = pulsar
        self._states: dict[str, UnitState] = {}
        self._reader: TableReader | None = None
        """Set while `_states` follows the topic."""
        self._is_following = asyncio.Event()
        self._producer: SingleProducer | None = None
        self._opening = asyncio.Lock()
        pulsar.listeners.append(self._note_brokers)

    async def get(self, key: str, *, fresh: bool = False) -> UnitState | None:
        if fresh and self._reader:
            with suppress(TurnoutError):
                await wait_at_most(_REFRESH_TIMEOUT_S, self._reader.catch_up())
        return self._states.get(key)

    async def put(self, key: str, state: UnitState) -> None:
        async with self._following() as reader:
            producer = await self._open_producer(reader)
            await reader.read_through(await producer.send(key, json_records.encode(state)))

    async def prepare(self) -> None:
        async with self._following() as reader:
            await self._open_producer(reader)

    async def catch_up(self) -> None:
        async with self._following() as reader:
            await reader.catch_up()

    async def run(self) -> None:
        retry = Retry(0.05, 1)
        try:
            while True:
                try:
                    await self._follow(retry)
                except (TurnoutError, TimeoutError) as error:
                    if not retry.waits and self._pulsar.brokers:
                        log.warning("cannot follow %s yet: %s", _TOPIC, str(error) or "it does not answer")
                await retry.wait()
        finally:
            if self._producer:
                self._producer.close()

    async def _follow(self, retry: Retry) -> None:
        states: dict[str, UnitState] = {}

        def apply(key: str, value: bytes) -> None:
            try:
                published = msgspec.json.decode(value, type=UnitState) if value else None
            except msgspec.DecodeError as error:
                raise ValueError(str(error)) from None
            if service_unit_state.counts(states.get(key), published):
                if published:
                    states[key] = published
                else:
                    states.pop(key, None)
                if states is self._states:
                    self.on_change(key)

        reader = await TableReader.open(*self._pulsar.client_of_any(), _TOPIC, apply)
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                await reader.catch_up()
            self._states, self._reader = states, reader
            self._is_following.set()
            self.on_change(None)
            retry.reset()
            await reader.wait_until_ended()
        finally:
            self._reader = None
            self._is_following.clear()
            reader.close()

    def _note_brokers(self) -> None:
        urls = {url for each in self._pulsar.brokers.values() for url in (each.service_url, each.service_url_tls)}
        if self._reader and self._reader.connection.url not in urls:
            self._leave_silent_broker()

    def _leave_silent_broker(self) -> None:
        """A broker that is frozen or cut off closes nothing, and the keep-alive would take a minute to tell."""
        if self._reader:
            self._reader.connection.fail(f"{self._reader.connection.url} no longer answers")

    @asynccontextmanager
    async def _following(self) -> AsyncIterator[TableReader]:
        """Gives what is inside a limited time."""
        await wait_at_most(_CALL_TIMEOUT_S, self._is_following.wait())
        if not self._reader:
            raise Unavailable(f"cannot read Apache Pulsar's topic {_TOPIC}")
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                yield self._reader
        except TimeoutError:
            self._leave_silent_broker()
            raise Unavailable(f"Apache Pulsar's topic {_TOPIC} does not answer") from None

    async def _open_producer(self, reader: TableReader) -> SingleProducer:
        async with self._opening:
            if not self._producer or self._producer.failure:
                if self._producer:
                    self._producer.close()
                # Its own schema is the one that Pulsar admits whatever its settings.
                schema = (await reader.connection.ask(get_schema=wire.GetSchema(topic=str(_TOPIC)))).schema
                self._producer = await SingleProducer.open(*self._pulsar.client_of_any(), _TOPIC, schema)
            return self._producer


class StoreStateTable(StateTable):
    """The table in ZooKeeper, with a node for each bundle. There a state counts if its compare-and-set succeeds."""

    def __init__(self, store: MetadataStore) -> None:
        super().__init__()
        self._store = store
        self._states = RecordCache(store, _decode)
        self._states.listeners.append(lambda path: self.on_change(path.removeprefix(f"{_ROOT}/")))

    async def get(self, key: str, *, fresh: bool = False) -> UnitState | None:
        cached = await self._states.get(path := f"{_ROOT}/{key}")
        if fresh and (found := _decode(path, await self._store.get(path))) != cached:
            self._states.forget(path)
            return found.value
        return cached.value

    async def put(self, key: str, state: UnitState) -> None:
        present = _decode(path := f"{_ROOT}/{key}", await self._store.get(path))
        if state.version == (present.value.version if present.value else 0) + 1:
            with suppress(VersionConflict):
                await self._store.put(path, json_records.encode(state), present.version)
        self._states.forget(path)


def _decode(path: str, record: Record) -> Versioned[UnitState | None]:
    state = None if record.version == ABSENT else json_records.decode(record.value, UnitState, path)
    return Versioned(state, Check(path, record.version))
