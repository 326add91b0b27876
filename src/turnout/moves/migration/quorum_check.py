"""Whether green's storage can meet the quorums that a scope's ledgers would have there."""

from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import RpcMethod
from turnout.cluster.services import ClusterServices
from turnout.errors import TurnoutError
from turnout.model.migration import Scope
from turnout.model.policy_table import Persistence
from turnout.moves.migration.rpc import ClusterRpc, Json, TargetDescription, is_unknown_call
from turnout.moves.switch.participant import BROKERS_DEFAULT
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Quorum, TooFewBookies
from turnout.storage.probe import probe

_KEY: Final = "persistence"


class RequiredQuorum(msgspec.Struct, frozen=True):
    quorum: Quorum
    set_by: str


CHECK: Final = RpcMethod("check-quorums", list[RequiredQuorum], list[str])
"""Answers with those that cannot be met. Green adds its brokers' default, which schemas always take."""


async def blockers(
    cluster: ClusterServices,
    peers: ClusterRpc,
    admin_url: str,
    scope: Scope,
    namespaces: Mapping[NamespaceName, Json],
    topics: Sequence[TopicName],
    green: TargetDescription,
) -> list[str]:
    """A topic takes along its own policy and its namespace's. With neither, it may inherit one from green's."""
    demands: dict[Quorum, RequiredQuorum] = {}

    def add(policies: Json, owner: str) -> bool:
        if (stored := policies.get(_KEY)) is None:
            return False
        if (given := msgspec.convert(stored, Persistence)).ack:
            quorum = Quorum(given.ensemble, given.write, given.ack)
            demands.setdefault(quorum, RequiredQuorum(quorum, f"the persistence policy of {owner}"))
        return True

    own = zip(topics, await for_each(topics, cluster.policies.fresh_of_topic), strict=True)
    has_own = [add(policies, str(topic)) for topic, policies in own]
    for name, policies in namespaces.items() if not (scope.topic and all(has_own)) else ():
        keeps_own = scope.topic or any(f"://{name}/" in topic for topic in green.topics)
        if not add(policies, str(name)) and keeps_own:
            add(green.namespaces.get(str(name), {}), f"{name} on the target")
    try:
        return await peers.ask(admin_url, CHECK, list(demands.values()))
    except TurnoutError as error:
        return [] if is_unknown_call(error) else [f"the target cannot check its storage: {error}"]


async def unmet(broker: Broker, demands: list[RequiredQuorum]) -> list[str]:
    cluster, problems = broker.cluster, []
    active = (await cluster.storage.epoch()).value.active
    storage = await cluster.storage.router.get(active)
    demands = [RequiredQuorum(cluster.ledgers.quorum, BROKERS_DEFAULT), *demands]
    for demand in sorted(demands, key=lambda each: -each.quorum.ensemble):
        try:
            await probe(storage, demand.quorum)
            break  # Bookies that are enough for one ensemble are enough for every smaller one.
        except TooFewBookies as error:
            problems.append(f"the target's storage cluster {active!r} cannot meet {demand.set_by}: {error}")
    return problems
