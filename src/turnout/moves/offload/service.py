"""What an operator can ask about archives: to register one, to offload a topic, and how that is going."""

from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster import paths
from turnout.cluster.membership import BrokerInfo
from turnout.errors import BadRequest, Conflict, TurnoutError
from turnout.metadata.store import VersionConflict
from turnout.model import json_records
from turnout.model.archives import ArchiveKind, checked_url
from turnout.moves.offload import records, selection
from turnout.moves.offload.records import OffloadRequest, OffloadState
from turnout.moves.switch.state import AT_REST, FailedLedger, SwitchDriver
from turnout.moves.switch.status import read_progress
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each
from turnout.storage.archive.store import ArchiveStorage, open_archive, probe_objects
from turnout.topics.topic import Topic

NOT_FOR_PULSAR: Final = "Pulsar cannot read Turnout's archives"


class ProbeArchive(msgspec.Struct, frozen=True):
    url: str
    identity: str


PROBE_ARCHIVE: Final = RpcMethod("probe-archive", ProbeArchive, list[str], timeout_s=90)
"""A broker of a release that has no archives does not know this call, and so keeps any from being registered."""


class OffloadStatus(msgspec.Struct, frozen=True, rename="camel"):
    """The progress is that of the ledgers which are being copied, or were copied last."""

    ledgers_done: int
    ledgers_total: int
    bytes_done: int
    bytes_total: int
    waiting_for: str | None
    failed_ledgers: tuple[FailedLedger, ...]
    failed_ledger_count: int


async def unusable_from_some_broker(broker: Broker, broker_rpc: BrokerRpc, url: str, identity: str) -> list[str]:
    """Each has its own environment, and so its own credentials."""

    async def ask(peer: BrokerInfo) -> list[str]:
        try:
            problems = await broker_rpc.to(peer, PROBE_ARCHIVE, ProbeArchive(url, identity))
        except TurnoutError as error:
            problems = [str(error)]
        return [f"for broker {peer.ref.id}, {problem}" for problem in problems]

    return [problem for problems in await for_each(await broker.membership.live(), ask) for problem in problems]


class OffloadService:
    """Any broker takes these requests. They only write records, and the leader does the work."""

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, driver: SwitchDriver) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self._driver = driver
        broker_rpc.serve(PROBE_ARCHIVE, self._probe)

    async def register_archive(self, name: str, url: str) -> None:
        """Registering a deprecated archive again, under its name, makes it take ledgers once more."""
        self._cluster.joining.refuse("register an archive", NOT_FOR_PULSAR)
        url, registry, refused = checked_url(url), self._cluster.storage, f"cannot register {name!r}"
        present = await registry.find_or_check_free(name)
        if present and not (present.deprecated and present.kind and present.metadata_service_uri == url):
            raise BadRequest(f"a storage cluster is already registered as {name!r}")
        try:
            objects = await self._cluster.backends.open_objects(url, may_create=not present)
            await probe_objects(objects, ArchiveKind.ARCHIVE)
            identity = (await ArchiveStorage.open(objects, ArchiveKind.ARCHIVE, may_create=not present)).identity
        except TurnoutError as error:
            raise BadRequest(f"{refused}: {error}") from None
        if present and present.identity != identity:
            raise BadRequest(f"{refused}: that name is taken by another storage cluster at {url}")
        if problems := await unusable_from_some_broker(self._broker, self._broker_rpc, url, identity):
            raise Conflict(f"{refused}: {'; '.join(problems[:5])}")
        if present:
            await registry.change(name, deprecated=False)
        else:
            await registry.register(name, url, deprecated=False, identity=identity)

    async def request(self, topic: Topic, before_ledger_id: int) -> None:
        """Has the ledgers with lower ids offloaded. As in Pulsar, the open ledger stays."""
        self._cluster.joining.refuse(f"offload {topic.name}", NOT_FOR_PULSAR)
        try:
            selection.archive_for(topic.policies, await self._cluster.storage.clusters())
        except Conflict as error:
            raise Conflict(f"cannot offload {topic.name}: {error}") from None
        found = await records.read_request(self._cluster.store, topic.name)
        busy = Conflict(f"Offload already in progress for {topic.name}. See `topics offload-status`")
        if found.value and found.value.state is OffloadState.RUNNING:
            raise busy
        wanted = OffloadRequest(min(before_ledger_id, topic.log.last_ledger_id))
        try:
            await self._cluster.store.put(found.path, json_records.encode(wanted), found.version)
        except VersionConflict:
            raise busy from None
        await self._cluster.store.put(paths.OFFLOAD_REQUESTS, b"")  # The leader watches this one record.

    async def last_request(self, topic: TopicName) -> OffloadRequest | None:
        return (await records.read_request(self._cluster.store, topic)).value

    async def status(self) -> OffloadStatus:
        store, switch = self._cluster.store, (await self._driver.read()).value
        progress = await read_progress(store, records.PROGRESS_RUN, paths.OFFLOAD_PROGRESS)
        failures = await records.read_failures(store)
        waiting_for = progress.waiting_for if switch.phase in AT_REST else f"a storage {switch.activity} to end"
        amounts = (progress.ledgers_done, progress.ledgers_total, progress.bytes_done, progress.bytes_total)
        return OffloadStatus(*amounts, waiting_for, failures.ledgers, failures.count)

    async def _probe(self, request: ProbeArchive) -> list[str]:
        backends = self._cluster.backends
        try:
            storage = await open_archive(backends.open_objects, request.url, request.identity)
            if ArchiveKind.of(request.identity) is ArchiveKind.BACKUPS:
                return []
            await probe_objects(storage.objects, ArchiveKind.ARCHIVE)
        except TurnoutError as error:
            return [str(error)]
        why = await backends.copy_runner.why_cannot_start(self._cluster.settings.spark_master)
        return [why] if why else []
