"""What the leader's steps have to work with."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, Request, RpcMethod
from turnout.cluster import paths
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.errors import NotFound, StorageError, Unavailable
from turnout.model.copy_job import CopyJob, LedgerCopy, StorageLocation
from turnout.model.ledger_address import LedgerAddress, LedgerKind, LedgerReference
from turnout.moves.switch.copy_plan import CopyPlan
from turnout.moves.switch.participant import CHANGE_ADDRESSES, ChangeTopicAddresses
from turnout.moves.switch.status import ProgressReporter
from turnout.protocol.names import TopicName
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each
from turnout.storage.backends import storage_access

_LEDGERS_PER_COMMIT: Final = 500
_OWNER_RETRIES: Final = 8


class StepContext:
    """What the steps share during one term as leader: the Spark runner, the progress, and calls to topics' owners."""

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, progress_path: str = paths.SWITCH_PROGRESS) -> None:
        self.broker = broker
        self.cluster = broker.cluster
        self.router = broker.cluster.storage.router
        self._broker_rpc = broker_rpc
        self.reporter = ProgressReporter(broker.cluster.store, progress_path)
        self.spark = broker.cluster.backends.copy_runner

    async def copy_job(self, plan: CopyPlan, ledgers: list[LedgerCopy], *, only_check: bool) -> CopyJob:
        async def locate(name: str) -> StorageLocation:
            found = await self.cluster.storage.locate(name)
            return StorageLocation(found.uri, found.identity, storage_access(self.cluster.settings, found.uri))

        settings = self.cluster.settings
        return CopyJob(
            master=settings.spark_master,
            conf=dict(settings.spark_conf),
            niceness=settings.copy_niceness,
            concurrency=settings.copy_concurrency,
            max_bytes_per_second=plan.max_bytes_per_second,
            source=None if only_check else await locate(plan.source),
            target=await locate(plan.target),
            ledgers=ledgers,
        )

    async def change_addresses(
        self, references: Iterable[LedgerReference], change_for: Callable[[list[LedgerReference]], AddressChange]
    ) -> None:
        """Changes the records that list these ledgers: through the owner for a topic's, directly for a schema's."""
        by_record = defaultdict(list)
        for reference in references:
            by_record[reference.kind, reference.topic].append(reference)

        async def change_record_addresses(group: list[LedgerReference]) -> None:
            topic = TopicName.parse(group[0].topic)
            for start in range(0, len(group), _LEDGERS_PER_COMMIT):
                change = change_for(group[start : start + _LEDGERS_PER_COMMIT])
                if group[0].kind is LedgerKind.SCHEMA:
                    await self.broker.schemas.change_addresses(topic, change)
                else:
                    await self.ask_owner(topic, CHANGE_ADDRESSES, ChangeTopicAddresses(group[0].topic, change))

        await for_each(by_record.values(), change_record_addresses)

    async def probe(self, copy: LedgerAddress, entries: int) -> StorageError | None:
        """Reads only the last entry, which finds a ledger that is lost or cut short, and a cluster that is down."""
        try:
            storage = await self.router.get(copy.cluster)
            await storage.recover(copy.stored_id)
            if entries:
                await storage.read(copy.stored_id, entries - 1, entries - 1, 1)
        except StorageError as error:
            return error
        return None

    async def ask_owner(self, topic: TopicName, call: RpcMethod[Request, None], request: Request) -> None:
        """Outlasts a change of owner, since a step that fails takes its Spark job with it. A topic may be gone."""
        with suppress(NotFound):
            retry = Retry(0.05, 2)
            while retry.waits < _OWNER_RETRIES:
                with suppress(Unavailable):
                    await self._broker_rpc.to_owner(topic, call, request)
                    return
                await retry.wait()
            await self._broker_rpc.to_owner(topic, call, request)
