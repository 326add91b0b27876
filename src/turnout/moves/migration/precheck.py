"""What a migration would move, and all that stands in its way. It changes nothing."""

from collections import defaultdict
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.ledgers.data_folder_copy_rules import StorageWithheld
from turnout.errors import BadRequest, NotFound, TurnoutError
from turnout.log import shadow_topics
from turnout.log.references import log_references, stored_backlog
from turnout.model.effective_clusters import REPLICATION
from turnout.model.migration_types import MigrationMode, Scope
from turnout.moves.inherited_policies import GUARDING_DATA, INACTIVE_TOPICS
from turnout.moves.migration import inventory, other_region_records, quorum_check, rpc, security_check
from turnout.moves.migration.rpc import ClusterRpc, Json, TargetDescription
from turnout.moves.migration.security_check import SecurityProfile
from turnout.moves.migration.source.owner import SCOPE_STATS
from turnout.moves.migration.state import Migration, MigrationPhase
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.moves.migration.target.receiver import defaults_of
from turnout.net.urls import ADMIN_SCHEMES, parse_url, split_hosts
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import for_each

_MAX_LISTED: Final = 20
_OF_FIRST_RELEASE: Final[Json] = {"subscription_expiration_time_minutes": 0}
"""What holds on a target that does not know this policy."""
_ENCRYPTION: Final = "encryption_required"


class PlannedTopic(msgspec.Struct, rename="camel"):
    topic: str
    partitions: int
    bytes: int = 0
    backlog: int = 0
    """In entries, over all subscriptions."""


class MigrationPlan(msgspec.Struct, rename="camel"):
    """The answer to a dry run. A migration starts only if `blockers` is empty."""

    mode: MigrationMode
    scope: str
    target: str | None = None
    topics: list[PlannedTopic] = []
    bytes: int = 0
    backlog: int = 0
    blockers: list[str] = []


def check_admin_url(url: str) -> str:
    hosts = url.rstrip("/").partition("://")[2]
    is_plain = url.isascii() and url.startswith(("http:", "https:")) and not any(c in hosts for c in "@/?# \t\r\n")
    if not (is_plain and all(parse_url(each, ADMIN_SCHEMES) for each in split_hosts(url))):
        raise BadRequest("the target's admin URL must look like http://host:port, with commas between several hosts")
    return url.rstrip("/")


class MigrationPlanner:
    """Measures a scope on blue, asks green to describe itself, and compares the two. A start and a dry run share it."""

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, cluster_rpc: ClusterRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self._cluster_rpc = cluster_rpc
        self._incoming = IncomingMigrations(broker.cluster.store)

    async def plan(self, draft: Migration) -> tuple[MigrationPlan, Migration]:
        """`draft` names its target by admin URL alone. Returns it with all that green has said filled in."""
        scope, plan = Scope(draft.scope), MigrationPlan(draft.mode, draft.scope)
        if not (namespaces := await inventory.namespaces_in(self._cluster, scope)) and scope.text and not draft.undoes:
            raise NotFound(
                f"cannot migrate {scope}: there is no such namespace or tenant on cluster "
                f"{self._cluster.settings.cluster_name!r}. Start a migration on the cluster that the topics leave"
            )
        topics = [topic for topic in await inventory.served_in(self._cluster, scope) if draft.takes(topic)]
        if scope.topic and not topics and not draft.undoes:
            await self._cluster.topic_locations.guard_creation(scope.topic)
            raise NotFound(f"topic {scope.topic} does not exist, or is a system topic, which is never migrated")
        held = await self._measure(plan, scope, topics)
        plan.blockers += await self._incoming.overlapping(scope.text)
        try:
            storages = await inventory.storages(self._cluster, held if draft.mode is MigrationMode.CARRY else set())
        except StorageWithheld as error:
            plan.blockers.append(str(error))
            return plan, draft
        url, describe = draft.target.admin_url, rpc.DescribeTarget(scope.text, storages, undoes=draft.undoes)
        try:
            green = await self._cluster_rpc.ask(url, rpc.DESCRIBE_TARGET, describe)
        except TurnoutError as error:
            kind = "is not a Turnout cluster" if isinstance(error, NotFound) else "cannot be used"
            plan.blockers.append(f"the target at {url} {kind}: {error}")
            return plan, draft
        keys = ("admin_url", "service_url", "service_url_tls")
        given = {key: value for key in keys if (value := getattr(draft.target, key))}
        migration = draft.to(
            draft.phase,
            source=await inventory.own_description(self._broker),
            target=msgspec.structs.replace(green.remote, **given),
            shares_configuration=green.configuration_id == await inventory.configuration_id(self._cluster),
            greens_own=frozenset(green.topics),
            generation=1 + max(green.generation, await self._incoming.highest_generation()),
        )
        plan.target = green.remote.name
        if migration.source.id == migration.target.id:
            plan.blockers.append(f"{url} is this very cluster. Give the admin URL of the cluster to move to")
            return plan, migration
        plan.blockers += [f"on the target, {reason}" for reason in green.busy]
        if not (green.generation or draft.undoes):  # The first release does not say, and would drop such a backlog.
            plan.blockers += [
                f"on the target, migration {each.id} of {Scope(each.scope or '')} is in DRAIN. Wait for it"
                for each in await self._cluster_rpc.migrations_of(url)
                if each.phase == MigrationPhase.DRAIN and scope.overlaps(Scope(each.scope or "")) and not green.busy
            ]
        plan.blockers += [
            f"{problem}. In carry mode the target reads this cluster's storage. If it cannot, use --mode drain"
            for problem in green.problems
        ]
        plan.blockers += _truncated(
            [
                f"{topic} is on the target already. Delete it on one of the two clusters"
                for topic in topics
                if str(topic) in green.topics
            ]
        )
        plan.blockers += security_check.blockers(
            SecurityProfile.of(self._cluster.settings, self._cluster.authenticator.keys), green.security
        )
        plan.blockers += await self._client_route(migration)
        quorums = await quorum_check.required_by(self._cluster.policies, scope, namespaces, topics, green)
        plan.blockers += await quorum_check.blockers(self._cluster_rpc, url, quorums)
        plan.blockers += await other_region_records.blockers(self._cluster, self._cluster_rpc, migration, namespaces)
        by_namespace = defaultdict[NamespaceName, list[TopicName]](list)
        for topic in topics:
            by_namespace[topic.namespace].append(topic)
        for name, policies in namespaces.items():
            plan.blockers += await self._policy_conflicts(migration, str(name), policies, by_namespace[name], green)
        return plan, migration

    async def _measure(self, plan: MigrationPlan, scope: Scope, topics: list[TopicName]) -> set[str]:
        """Returns the storage clusters that hold them."""
        brokers = await self._broker.membership.live()
        reports = await for_each(brokers, lambda broker: self._broker_rpc.to(broker, SCOPE_STATS, scope.text))
        backlogs = {name: count for stats in reports for name, count in stats.backlogs.items()}
        sizes, held = {name: size for stats in reports for name, size in stats.sizes.items()}, set[str]()
        unserved: dict[TopicName, str] = {}

        async def measure(topic: TopicName) -> PlannedTopic:
            planned = PlannedTopic(str(topic), await self._cluster.catalog.partitions(topic))
            for name in await inventory.logs_of(self._cluster, topic):
                if refusal := await shadow_topics.stored_refusal(self._cluster, name):
                    unserved[topic] = str(refusal)
                    break
                references = await log_references(self._cluster, name)
                held.update(each.copies.live.cluster for each in references)
                if plan.mode is MigrationMode.CARRY and any(each.is_gap for each in references):
                    plan.blockers.append(
                        f"{name} has a ledger on a dead storage cluster. Bring that storage back, or give the ledger "
                        "up with `turnout admin bookie-clusters skip`"
                    )
                if plan.mode is MigrationMode.CARRY and any(each.copies.is_in_doubt for each in references):
                    plan.blockers.append(
                        f"{name} has a ledger that failed a read. Repair it with `turnout admin bookie-clusters "
                        "retry`, or give it up with `turnout admin bookie-clusters skip`"
                    )
                planned.bytes += sizes.get(str(name), sum(each.size_bytes for each in references))
                if (backlog := backlogs.get(str(name))) is None:
                    backlog = await stored_backlog(self._cluster.ledger_services, name)
                planned.backlog += backlog
            return planned

        plan.topics = await for_each(topics, measure)
        plan.bytes, plan.backlog = sum(each.bytes for each in plan.topics), sum(each.backlog for each in plan.topics)
        plan.blockers += _truncated([unserved[topic] for topic in topics if topic in unserved])
        old = [client for stats in reports for client in stats.old_clients]
        plan.blockers += _truncated([f"{client} is too old to follow a migration. Upgrade it" for client in old])
        return held

    async def _client_route(self, migration: Migration) -> list[str]:
        source, target = migration.source, migration.target
        cure = f"Set it with `clusters update {target.name} --broker-url` there"
        if source.service_url_tls and not target.service_url_tls:
            return [f"the target has no TLS port for the clients that use TLS here. {cure}"]
        if target.service_url and target.service_url == source.service_url:
            return [f"the target's broker URL is the same as this cluster's, {source.service_url}. {cure}"]
        try:
            await self._broker.remotes.check_reachable(target.service_url, target.service_url_tls)
        except TurnoutError as error:
            return [f"clients would be sent to {target.service_url or target.service_url_tls}, but {error}. {cure}"]
        return []

    async def _policy_conflicts(
        self, migration: Migration, namespace: str, policies: Json, topics: list[TopicName], green: TargetDescription
    ) -> list[str]:
        replicas, name = policies.get(REPLICATION) or (), migration.target.name
        if topics and name != migration.source.name and {name, migration.source.name} <= {*replicas}:
            return [
                f"{namespace} is replicated to {name!r}, which would then replicate to itself. Remove that cluster "
                "from the namespace first, with `namespaces set-clusters`"
            ]
        keeps_own = Scope(migration.scope).topic or any(f"://{namespace}/" in topic for topic in green.topics)
        inherited = {k: v for k, v in green.namespaces.get(namespace, {}).items() if v is not None} if keeps_own else {}
        here, there = defaults_of(self._cluster.settings), _OF_FIRST_RELEASE | green.defaults | inherited
        differing = defaultdict[str, list[TopicName]](list)
        # Only a namespace has this policy, so a topic cannot take it along.
        is_required = bool(policies.get(_ENCRYPTION) or here[_ENCRYPTION])
        kept = inherited if keeps_own and namespace in green.namespaces else policies
        would_be = _ENCRYPTION in green.defaults and bool(kept.get(_ENCRYPTION) or green.defaults[_ENCRYPTION])
        if topics and is_required != would_be:
            return [
                f"{namespace} requires encryption {'here' if is_required else 'on the target'} only. Make both alike "
                "with `namespaces set-encryption-required`, and upgrade the target if it lacks that policy"
            ]
        keys = [key for key in GUARDING_DATA if policies.get(key) is None and here[key] != there.get(key)]
        if not there.get(INACTIVE_TOPICS, {}).get("deleteWhileInactive"):  # Then no difference can cost a topic.
            keys = [key for key in keys if key != INACTIVE_TOPICS]
        for topic in topics if keys else ():
            own = await self._cluster.policies.fresh_of_topic(topic)
            for key in keys:
                differing[key] += [] if key in own else [topic]
        return [
            f"{found[0]} would get another {GUARDING_DATA[key]} on the target: {there.get(key)}, not {here[key]}. "
            f"Set that policy on the namespace {namespace} first, so that it moves with the topics"
            for key, found in differing.items()
            if found
        ]


def _truncated(blockers: list[str]) -> list[str]:
    more = [f"and {len(blockers) - _MAX_LISTED} more of that kind"] if len(blockers) > _MAX_LISTED else []
    return blockers[:_MAX_LISTED] + more
