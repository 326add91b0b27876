"""What the owner of a log does for `takeover expect`, which prepares a green whose blue is an Apache Pulsar."""

from functools import partial
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.errors import Unavailable
from turnout.model.migration_types import Scope
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each
from turnout.topics.topic import Topic


class LogUse(msgspec.Struct, frozen=True):
    first_ledger_id: int | None
    """That of the oldest entry which the log still holds."""
    has_clients: bool
    subscriptions: list[str] = msgspec.field(default_factory=list)

    @property
    def is_in_use(self) -> bool:
        return self.has_clients or self.first_ledger_id is not None


class ExpectedSubscription(msgspec.Struct, frozen=True):
    properties: dict[str, str]
    is_replicated: bool


class PrepareLog(msgspec.Struct, frozen=True):
    topic: str
    ids_from: int
    """The cluster's visible ids are at least this high already."""
    subscriptions: dict[str, ExpectedSubscription]
    """One that is missing is created at the log's start."""
    is_compacted: bool


class RollLogs(msgspec.Struct, frozen=True):
    scope: str
    ids_from: int


INSPECT_LOG: Final = RpcMethod("inspect-log", str, LogUse)
PREPARE_LOG: Final = RpcMethod("prepare-log", PrepareLog, type(None))
ROLL_LOGS: Final = RpcMethod("roll-logs", RollLogs, type(None))
"""Each log of the scope that this broker has loaded leaves a ledger with a lower id."""


def serve(broker: Broker, broker_rpc: BrokerRpc) -> None:
    broker_rpc.serve(INSPECT_LOG, lambda name: broker.with_topic(TopicName.parse(name), False, _inspect))
    broker_rpc.serve(PREPARE_LOG, lambda it: broker.with_topic(TopicName.parse(it.topic), False, partial(_prepare, it)))
    broker_rpc.serve(ROLL_LOGS, partial(_roll_loaded, broker))


async def _inspect(topic: Topic) -> LogUse:
    index = topic.log.index
    first_id = index.position(index.start).ledger if index.end > index.start else None
    return LogUse(first_id, topic.has_clients, list(topic.subscriptions))


async def _prepare(request: PrepareLog, topic: Topic) -> None:
    await _roll(topic, request.ids_from)
    for name, wanted in request.subscriptions.items():
        if name not in topic.subscriptions:
            made = await topic.ensure_subscription(name, topic.log.index.start, wanted.properties)
            if wanted.is_replicated:
                await topic.replication.set_replicated(made, True)
    if request.is_compacted:
        await topic.compaction.cursor()


async def _roll_loaded(broker: Broker, request: RollLogs) -> None:
    async def roll(topic: Topic) -> None:
        try:
            await _roll(topic, request.ids_from)
        except Unavailable:
            if not topic.is_closing:  # Otherwise its next load opens a new ledger.
                raise

    scope = Scope(request.scope)
    await for_each([topic for topic in await broker.settled_topics() if topic.name in scope], roll)


async def _roll(topic: Topic, ids_from: int) -> None:
    await topic.log.appender.roll(unless=lambda: topic.log.last_ledger_id >= ids_from)
