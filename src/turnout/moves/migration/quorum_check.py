"""Whether green's storage can meet the quorums that a scope's ledgers would have there."""

from typing import Final

import msgspec

from turnout.broker.rpc import RpcMethod
from turnout.cluster.policy_store import PolicyStore
from turnout.cluster.services import ClusterServices
from turnout.errors import TurnoutError
from turnout.model.migration_types import Scope
from turnout.model.policy_table import Persistence
from turnout.moves.migration.rpc import ClusterRpc, Json, Namespaces, TargetDescription, is_unknown_call
from turnout.moves.switch.participant import BROKERS_DEFAULT
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Quorum, TooFewBookies
from turnout.storage.probe import probe

_KEY: Final = "persistence"


class RequiredQuorum(msgspec.Struct, frozen=True):
    quorum: Quorum
    set_by: str


CHECK_QUORUMS: Final = RpcMethod("check-quorums", list[RequiredQuorum], list[str])
"""Answers with those that cannot be met. Green adds its brokers' default, which schemas always take."""


async def required_by(
    policy_store: PolicyStore, scope: Scope, namespaces: Namespaces, topics: list[TopicName], green: TargetDescription
) -> list[RequiredQuorum]:
    """A topic takes along its own policy and its namespace's. With neither, it may inherit one from green's."""
    demands: dict[Quorum, RequiredQuorum] = {}

    def add(policies: Json, owner: str) -> bool:
        if (stored := policies.get(_KEY)) is None:
            return False
        if (given := msgspec.convert(stored, Persistence)).ack:
            quorum = Quorum(given.ensemble, given.write, given.ack)
            demands.setdefault(quorum, RequiredQuorum(quorum, f"the persistence policy of {owner}"))
        return True

    own = zip(topics, await for_each(topics, policy_store.fresh_of_topic), strict=True)
    has_own = [add(policies, str(topic)) for topic, policies in own]
    for name, policies in namespaces.items() if not (scope.topic and all(has_own)) else ():
        keeps_own = scope.topic or any(f"://{name}/" in topic for topic in green.topics)
        if not add(policies, str(name)) and keeps_own:
            add(green.namespaces.get(str(name), {}), f"{name} on the target")
    return list(demands.values())


async def blockers(cluster_rpc: ClusterRpc, admin_url: str, demands: list[RequiredQuorum]) -> list[str]:
    try:
        return await cluster_rpc.ask(admin_url, CHECK_QUORUMS, demands)
    except TurnoutError as error:
        return [] if is_unknown_call(error) else [f"the target cannot check its storage: {error}"]


async def unmet(cluster: ClusterServices, demands: list[RequiredQuorum]) -> list[str]:
    """Green's answer."""
    active, problems = await cluster.storage.active(), []
    storage = await cluster.storage.router.get(active)
    demands = [RequiredQuorum(cluster.ledgers.quorum, BROKERS_DEFAULT), *demands]
    for demand in sorted(demands, key=lambda each: -each.quorum.ensemble):
        try:
            await probe(storage, demand.quorum)
            break  # Bookies that are enough for one ensemble are enough for every smaller one.
        except TooFewBookies as error:
            problems.append(f"the target's storage cluster {active!r} cannot meet {demand.set_by}: {error}")
    return problems
