"""`takeover expect`: checks what a blue Apache Pulsar has against this cluster, and then gives it to this cluster."""

import logging
from contextlib import suppress
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster import green_record, paths
from turnout.cluster.ownership.bundles import Boundaries
from turnout.cluster.resources import Json, decode_document
from turnout.cluster.topic_locations import renamed
from turnout.errors import Conflict, NotAllowed, NotFound, PreconditionFailed, Unavailable
from turnout.metadata.store import ABSENT, Record, retry_on_conflict
from turnout.model import json_records
from turnout.model.effective_clusters import ALLOWED, REPLICATION, ReplicationClusters, listed
from turnout.model.migration_types import Scope, TopicMoved
from turnout.model.policy_table import resolve
from turnout.moves.migration import inventory, other_region_records, quorum_check
from turnout.moves.migration.target import log_preparation
from turnout.moves.migration.target.log_preparation import LogUse, PrepareLog, RollLogs
from turnout.plurals import counted
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Quorum
from turnout.takeover import offload_check
from turnout.takeover.green import translation
from turnout.takeover.green.pulsar_source import BlueLog, BlueTopic, PulsarSource
from turnout.takeover.green.translation import ID_MARGIN

log = logging.getLogger(__name__)

Request = TypeVar("Request")
Answer = TypeVar("Answer")
_MAX_PROBLEMS: Final = 5
_MAX_WARNINGS: Final = 200
_OWNER_PATIENCE_S: Final = 30.0


class GreenReport(msgspec.Struct, frozen=True, rename="camel"):
    source_cluster: str
    first_ledger_id: int
    """No later message of the scope has a lower one."""
    namespaces: list[str]
    topics: int
    subscriptions: int
    warnings: list[str]
    """What will not be here as it is on blue."""


async def expect(broker: Broker, broker_rpc: BrokerRpc, source_admin_url: str, scope: Scope) -> GreenReport:
    """It can be repeated, also after a failure and after topics have moved."""
    broker.cluster.joining.refuse(
        "be the target of another cluster's migration",
        "Pulsar could not read ledgers that are stored under other ids than clients see",
    )
    source = await PulsarSource.open(broker.cluster, source_admin_url)
    report = await GreenPreparation(broker, broker_rpc, source).prepare_scope(scope)
    expected = {scope.text: green_record.Source(source.admin_url, source.name)}

    def note(found: green_record.GreenRecord) -> green_record.GreenRecord:
        others = {text: each for text, each in found.expected.items() if not scope.covers(Scope(text))}
        return replace(found, expected=others | expected)

    await green_record.update(broker.cluster.store, note)
    log.info("%s is expected from Apache Pulsar at %s", scope, source.admin_url)
    return report


class GreenPreparation:
    """One run, for a scope or for one topic. It writes nothing until it has found no problem in all that it has read.

    The ids are lifted before anything is created, so no subscription of blue's exists here on a log with low ids.
    A namespace or a topic that is in use here keeps its policies and grants: they may be newer than blue's.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, source: PulsarSource) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self._source = source
        self._local = broker.cluster.settings.cluster_name
        self._problems: list[str] = []
        self._warnings: list[str] = []
        self._uses: dict[TopicName, LogUse] = {}
        """Of the logs that were here already."""
        self._regions: dict[str, Json | None] = {}
        """The other clusters that the scope names, with the record of each that must be added here."""
        self._quorums: dict[Quorum, str] = {}

    async def prepare_scope(self, scope: Scope) -> GreenReport:
        self._check_separate_stores()
        tenants = await self._source.tenants(scope)
        namespaces: dict[NamespaceName, Json] = {}
        for tenant in tenants:
            for name, found in (await self._source.namespaces(tenant, scope)).items():
                if self._source.name in ReplicationClusters.of(self._source.name, found).serving:
                    namespaces[name] = self._translated(name, found)
        if scope.text and not (namespaces if "/" in scope.text else tenants):
            raise Conflict(
                f"{self._source.admin_url} serves no {scope} that could migrate. Check the scope and the URL"
            )
        topics = [topic for name in namespaces for topic in await self._source.topics(name)]
        ids_from = _first_id(topics)

        self._warnings[:0] = translation.setting_warnings(self._source.settings, self._cluster.settings)
        for name, policies in namespaces.items():
            await self._check_namespace(name, policies)
        await for_each(topics, lambda topic: self._check_topic(topic, ids_from))
        await self._refuse_unless_fit(scope)
        self._warn_of_leftovers(topics)

        await self._cluster.ledgers.visible_ids.advance(ids_from)
        roll, live = RollLogs(scope.text, ids_from), await self._broker.membership.live()
        await for_each(live, lambda each: self._broker_rpc.to(each, log_preparation.ROLL_LOGS, roll))
        await self._take_regions()
        used = {name.namespace for name, use in self._uses.items() if use.is_in_use}
        for tenant, found in tenants.items():
            await self._take_tenant(tenant, found, is_in_use=any(name.tenant == tenant for name in used))
        for name, policies in namespaces.items():
            await self._take_namespace(name, policies, is_in_use=name in used)
        await for_each(topics, lambda topic: self._take_topic(topic, ids_from), 8)
        subscriptions = sum(len({name for it in topic.logs for name in it.subscriptions}) for topic in topics)
        names = sorted(map(str, namespaces))
        return GreenReport(self._source.name, ids_from, names, len(topics), subscriptions, self._logged_warnings())

    async def prepare_log(self, name: TopicName) -> BlueLog | None:
        """For a log that Pulsar is about to move, in a namespace that is here. None if blue has no such log.

        It reads the policies only of a topic that is new here, since Pulsar moves all of its topics at once.
        """
        if not (topic := await self._source.topic(name)) or [each.name for each in topic.logs] != [name]:
            return None
        if not (await self._cluster.catalog.partitions(name.base) or await self._cluster.catalog.exists(name)):
            await self._source.add_policies(topic)
        await self._inspect([name] if await self._cluster.catalog.exists(name) else [])
        await self._check_topic(topic, ids_from := _first_id([topic]))
        await self._refuse_unless_fit(name)
        if await self._cluster.ledgers.visible_ids.peek() < ids_from:
            await self._cluster.ledgers.visible_ids.advance(ids_from)
        await self._take_regions()
        await self._take_topic(topic, ids_from)
        self._logged_warnings()
        return topic.logs[0]

    def _check_separate_stores(self) -> None:
        settings, theirs = self._cluster.settings, self._source.settings
        ours = {url.removeprefix("zk:") for url in (settings.metadata_url, settings.configuration_url) if url}
        for key in ("metadataStoreUrl", "configurationMetadataStoreUrl"):
            if theirs.get(key, "").removeprefix("zk:") in ours:
                raise Conflict(
                    f"cannot be green for {self._source.admin_url}: its {key} is also this cluster's store. "
                    "Give green stores of its own, or join Apache Pulsar with takeover.join=true"
                )

    def _translated(self, name: NamespaceName, found: Json) -> Json:
        policies, lacking = translation.namespace_policies(found, self._source.name, self._local)
        self._warn_of_unenforced(name, lacking)
        return policies

    def _warn_of_unenforced(self, owner: object, keys: list[str]) -> None:
        if keys:
            self._warnings.append(f"{owner}: these policies are not enforced here: {', '.join(sorted({*keys}))}")

    async def _check_namespace(self, name: NamespaceName, policies: Json) -> None:
        await self._check_policies(name, policies)
        with suppress(NotFound):
            present, blue = (await self._cluster.resources.fresh_namespace(name)).value, self._source.name
            if blue != self._local and blue in ReplicationClusters.of(self._local, present).serving:
                self._problems.append(
                    f"{name} names the cluster {blue!r} here. Green needs a configuration store of its own, "
                    "in which that namespace does not replicate with blue"
                )
            else:
                await self._inspect(await self._cluster.catalog.topics(name))

    async def _inspect(self, logs: list[TopicName]) -> None:
        async def inspect(name: TopicName) -> None:
            with suppress(NotFound):  # It has been deleted, or has migrated.
                self._uses[name] = await self._ask_owner(name, log_preparation.INSPECT_LOG, str(name))

        await for_each(logs, inspect)

    async def _check_policies(self, owner: object, policies: Json) -> None:
        try:
            given = resolve(self._cluster.settings, policies).persistence
        except msgspec.ValidationError as error:
            self._problems.append(f"a policy of {owner} has a form that Turnout does not know: {error}. Remove it")
            return
        is_offloaded = offload_check.asks_for_offload(self._cluster.settings, policies)
        if is_offloaded and (why := await offload_check.why_no_archive(self._cluster, policies)):
            self._warnings.append(f"{owner}: its offload_policies offload nothing yet: {why}")
        if given.ack:
            self._quorums.setdefault(
                Quorum(given.ensemble, given.write, given.ack), f"the persistence policy of {owner}"
            )
        if others := {*(policies.get(REPLICATION) or ())} - {self._local}:
            self._warnings.append(
                f"{owner} replicates to {listed(others)}. Point the replicators of those regions here by hand"
            )
        for region in sorted({*others, *(policies.get(ALLOWED) or ())} - {self._local, *self._regions}):
            self._regions[region] = None
            if region in await self._cluster.resources.clusters():
                continue
            if (found := await self._source.cluster(region)) is None or other_region_records.has_login(found):
                self._problems.append(
                    f"{owner} names the cluster {region[:80]!r}, whose record cannot be copied from the source. "
                    "Run `clusters create` for it here, with a login of this cluster's own"
                )
            self._regions[region] = found

    async def _check_topic(self, topic: BlueTopic, ids_from: int) -> None:
        catalog, name = self._cluster.catalog, topic.name
        try:
            await self._cluster.topic_locations.guard_shared_records(name)
        except TopicMoved as error:
            self._problems.append(f"{name} belongs to another migration: {error}")
            return
        partitions = await catalog.partitions(name)
        if (partitions and not topic.partitions) or (topic.partitions and await catalog.exists(name)):
            self._problems.append(
                f"{name} has {counted(topic.partitions, 'partition') if topic.partitions else 'no partitions'} on the "
                f"source and {partitions or 'none'} here. Delete it here"
            )
        elif partitions > topic.partitions:
            self._warnings.append(
                f"{name} has {counted(topic.partitions, 'partition')} on the source and {partitions} here"
            )
        history = await self._broker.schemas.history(name)
        if (number := translation.conflicting_version(topic.schemas, history)) is not None:
            self._problems.append(
                f"version {number} of the schema of {name} is not the same here as on the source, so consumers would "
                "misread messages. Run `schemas delete --force` here"
            )
        elif history and not history[-1].is_tombstone and not topic.schemas:
            self._warnings.append(f"{name} has a schema here and none on the source")
        for each in topic.logs:
            first_id = use.first_ledger_id if (use := self._uses.get(each.name)) else None
            if first_id is not None and first_id < ids_from - ID_MARGIN and (each.subscriptions or each.readers):
                self._problems.append(
                    f"{each.name} holds messages here whose ids are too low, so the source's consumers may drop them. "
                    "Read what you need of them, and then run `topics truncate` or `topics delete` here"
                )
            if not each.is_loadable:
                self._warnings.append(
                    f"the source cannot load {each.name}, as happens once its migration has started. "
                    "Any backlog of it stays there, and its subscriptions' properties are not copied"
                )
        self._warn_of_unenforced(name, topic.unenforced)
        if topic.policies:
            await self._check_policies(name, renamed(topic.policies, self._source.name, self._local))

    def _warn_of_leftovers(self, topics: list[BlueTopic]) -> None:
        """Such as what an earlier run has copied and blue has deleted since. Logs that are in use are left out."""
        theirs = {each.name: each for topic in topics for each in topic.logs}
        for name, use in self._uses.items():
            if use.is_in_use or name.is_system:
                continue
            if name not in theirs:
                self._warnings.append(f"{name} is here and not on the source. Delete it here unless you want it")
            elif extra := {*use.subscriptions} - {*theirs[name].subscriptions}:
                self._warnings.append(
                    f"{name} has subscriptions here that the source does not have, and they will keep every message: "
                    f"{listed(extra)}. Delete them here unless you want them"
                )

    async def _refuse_unless_fit(self, what: object) -> None:
        if self._quorums and not self._problems:
            required = [quorum_check.RequiredQuorum(*each) for each in self._quorums.items()]
            self._problems += await quorum_check.unmet(self._cluster, required)
        if self._problems:
            more = len(self._problems) - _MAX_PROBLEMS
            shown = "; ".join(sorted(self._problems)[:_MAX_PROBLEMS]) + (f"; and {more} more" if more > 0 else "")
            raise Conflict(f"cannot be green for {what}: {shown}")

    async def _take_regions(self) -> None:
        await other_region_records.take(self._cluster, {name: it for name, it in self._regions.items() if it})

    async def _take_tenant(self, name: str, found: Json, *, is_in_use: bool) -> None:
        # A tenant that names an unknown cluster could not be updated.
        known = {*await self._cluster.resources.clusters()} - {self._source.name}
        clusters, admins = known.intersection(found.get("allowedClusters") or ()), {*(found.get("adminRoles") or ())}

        def change(stored: Record) -> bytes:
            present = decode_document(path, stored).value
            allowed = {self._local, *clusters, *(present.get("allowedClusters") or ())}
            roles = {*(present.get("adminRoles") or ()), *(() if is_in_use else admins)}
            return json_records.merge(stored.value, {"adminRoles": sorted(roles), "allowedClusters": sorted(allowed)})

        stored = await self._cluster.stores.configuration.update(path := f"{paths.TENANTS}/{name}", change)
        self._cluster.authorizer.refresh(name)
        ours = {*decode_document(path, stored).value["adminRoles"]}
        if extra := ours - admins:
            self._warnings.append(
                f"tenant {name!r} has admins here that it does not have on the source: {listed(extra)}. Remove them "
                "with `tenants update` unless you want them"
            )
        if lacking := admins - ours:
            self._warnings.append(f"tenant {name!r} is in use here, so these admins are not added: {listed(lacking)}")

    async def _take_namespace(self, name: NamespaceName, policies: Json, *, is_in_use: bool) -> None:
        def change(stored: Record) -> bytes | None:
            if stored.version == ABSENT:
                raise Conflict(f"{name} was deleted here while it was being prepared. Run the command again")
            present = decode_document(path, stored).value
            if keys := translation.differing_policies(policies, present, self._cluster.settings):
                outcome = "is in use here, so it keeps its own" if is_in_use else "was here, and now has the source's"
                self._warnings.append(f"{name} {outcome} {', '.join(keys)}")
            return None if is_in_use else json_records.merge(b"", policies | {"bundles": present.get("bundles")})

        given = (policies.get("bundles") or {}).get("boundaries")
        boundaries = Boundaries.parse(given) if given else Boundaries.even(self._cluster.settings.default_bundles)
        try:
            await self._cluster.resources.create_namespace(name, policies, boundaries)
        except Conflict:
            await self._cluster.stores.configuration.update(path := paths.namespace(name), change)
            self._cluster.resources.namespace_cache.forget(path)
        self._cluster.authorizer.refresh(name)

    async def _take_topic(self, topic: BlueTopic, ids_from: int) -> None:
        try:
            await self._take_policies(topic)
            await self._take_schemas(topic)
            await self._create(topic)
            for each in topic.logs:
                request = PrepareLog(str(each.name), ids_from, each.subscriptions, each.is_compacted)
                await self._ask_owner(each.name, log_preparation.PREPARE_LOG, request)
        except (NotAllowed, NotFound, PreconditionFailed) as error:
            raise Conflict(f"cannot prepare {topic.name}: {error}. Then run the command again") from None

    async def _take_policies(self, topic: BlueTopic) -> None:
        if topic.policies is None or not topic.name.persistent:
            return
        wanted, policies = renamed(topic.policies, self._source.name, self._local), self._cluster.policies
        logs = await inventory.logs_of(self._cluster, topic.name)
        if any(self._uses[each].is_in_use for each in logs if each in self._uses):
            present = await policies.fresh_of_topic(topic.name)
            if keys := sorted(key for key in {*wanted, *present} if wanted.get(key) != present.get(key)):
                self._warnings.append(f"{topic.name} is in use here, so it keeps its own {', '.join(keys)}")
            return

        async def attempt() -> None:
            if writes := await policies.import_of(topic.name, lambda _: wanted):
                await self._cluster.store.commit(*writes)

        await retry_on_conflict(attempt)

    async def _take_schemas(self, topic: BlueTopic) -> None:
        """A producer that reconnects sends its waiting messages with blue's version numbers in them."""
        history = await self._broker.schemas.history(topic.name)
        if new := [each for each in topic.schemas if not history or each.number > history[-1].number]:
            guard = await self._cluster.topic_locations.guard_shared_records(topic.name)
            await self._broker.schemas.become(topic.name, [*history, *new], guard)

    async def _create(self, topic: BlueTopic) -> None:
        catalog, name = self._cluster.catalog, topic.name
        with suppress(Conflict):  # It is here already, or the call for another of its partitions came first.
            if not topic.partitions:
                await catalog.create(name, topic.properties)
            elif not await catalog.partitions(name):
                await catalog.create_partitioned(name, topic.partitions, topic.properties)
        if await catalog.partitions(name) < topic.partitions:
            await catalog.grow(name, topic.partitions, everywhere=False)

    async def _ask_owner(self, name: TopicName, call: RpcMethod[Request, Answer], request: Request) -> Answer:
        retry = Retry(0.05, 1, _OWNER_PATIENCE_S)
        while True:
            try:
                return await self._broker_rpc.to_owner(name, call, request)
            except Unavailable:  # Its bundle is changing hands.
                if retry.has_timed_out():
                    raise
            await retry.wait()

    def _logged_warnings(self) -> list[str]:
        shown, more = self._warnings[:_MAX_WARNINGS], len(self._warnings) - _MAX_WARNINGS
        for warning in self._warnings:
            log.warning("preparing for Apache Pulsar: %s", warning)
        return shown + ([f"the broker's log has {counted(more, 'more warning')}"] if more > 0 else [])


def _first_id(topics: list[BlueTopic]) -> int:
    return translation.first_green_id(max((each.last_ledger_id for it in topics for each in it.logs), default=0))
