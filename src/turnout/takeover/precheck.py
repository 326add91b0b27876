"""What a broker would serve from Apache Pulsar's stores, and what keeps it from starting there. It changes nothing.

The first functions are the checks that `start.py` shares. `inspect_stores` makes the whole report, and
`inspect_namespace` the part of it that decides whether a live Pulsar may hand a namespace over.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import msgspec

from turnout.auth import grants
from turnout.cluster import paths, transaction_marks
from turnout.cluster.live_settings import in_force, read_dynamic
from turnout.cluster.metadata_stores import check_store_record
from turnout.cluster.resources import Json, decode_document
from turnout.errors import MetadataError, StorageError, TurnoutError
from turnout.metadata.store import ABSENT
from turnout.model import offload_policies
from turnout.model.internal_cursors import is_brokers_own
from turnout.model.policy_table import resolve, unenforced
from turnout.protocol.names import InvalidName, NamespaceName, TopicName, decode_segment
from turnout.runtime.tasks import for_each
from turnout.takeover import ledger_locations, offload_check, request_size_check, transactions
from turnout.takeover.inventory import DamagedRecord, LabelledLedger, StoredNames, StoredTopic, list_names, read_topic
from turnout.takeover.policy_events import EVENTS
from turnout.takeover.policy_import import read_policies
from turnout.takeover.stores import ExistingStores
from turnout.takeover.system_tables import DamagedTable

_SYSTEM_TENANT: Final = "pulsar"
"""What Apache Pulsar keeps for itself is checked like all else, but is not counted."""
_PENDING_ACKS: Final = "__transaction_pending_ack"


class Finding(NamedTuple):
    subject: str
    problem: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem}"


@dataclass
class PrecheckReport:
    """How much the stores hold, and each thing that Turnout would not serve as Pulsar did."""

    is_for_handover: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    ledgers_by_cluster: Counter[str] = field(default_factory=Counter)
    """How many ledgers each storage cluster holds. This and the next are known only if ledgers were looked at."""
    remapped: int = 0
    """Ledgers that are stored under another id than their own."""

    def add(self, subject: object, problem: str) -> None:
        self.findings.append(Finding(str(subject), problem))

    @contextmanager
    def noting_errors(self, subject: object) -> Iterator[None]:
        try:
            yield
        except (TurnoutError, InvalidName) as error:
            is_lasting = isinstance(error, DamagedRecord | DamagedTable)
            if self.is_for_handover and isinstance(error, MetadataError | StorageError) and not is_lasting:
                raise
            self.add(subject, str(error))


async def live_pulsar(stores: ExistingStores) -> str | None:
    if not (brokers := await stores.live_pulsar_brokers()):
        return None
    return (
        f"Apache Pulsar is live on this metadata store, as {', '.join(each.ref.id for each in brokers[:10])}. "
        "Stop every Pulsar broker. One that was killed counts until its ZooKeeper session has expired"
    )


async def wrong_cluster_name(stores: ExistingStores) -> str | None:
    """The first start ties the store to its cluster's name for good."""
    clusters = await stores.cluster.resources.clusters()
    if stores.settings.cluster_name in clusters:
        return None
    if not clusters:
        return "the configuration store lists no cluster. Set configurationMetadataStoreUrl as Pulsar had it"
    return f"clusterName is {stores.settings.cluster_name!r}, but the store knows only {', '.join(clusters[:10])}"


async def is_health_check(stores: ExistingStores, topic: TopicName) -> bool:
    """Each Pulsar broker has one, in a namespace that is named after it and has no record."""
    if (topic.namespace.tenant, topic.local) != ("pulsar", "healthcheck"):
        return False
    return (await stores.configuration.get(paths.namespace(topic.namespace))).version == ABSENT


async def inspect_stores(stores: ExistingStores, *, look_at_ledgers: bool) -> PrecheckReport:
    report = PrecheckReport()
    await _check_cluster(stores, report)
    if look_at_ledgers:
        with report.noting_errors("storage"):
            look_at_ledgers = False
            await stores.storage(stores.active)
            look_at_ledgers = True
    tenants, namespaces = await stores.cluster.resources.tenants(), set[NamespaceName]()

    async def visit(tenant: str, local: str) -> None:
        with report.noting_errors(f"{tenant}/{local}"):
            namespaces.add(name := NamespaceName(tenant, local))
            await _check_namespace(stores, name, report)

    for tenant in tenants:
        locals_ = await stores.configuration.children(f"{paths.TENANTS}/{tenant}")
        await for_each([(tenant, local) for local in locals_], lambda pair: visit(*pair))
    report.counts["tenants"] = len(set(tenants) - {_SYSTEM_TENANT})
    report.counts["namespaces"] = sum(each.tenant != _SYSTEM_TENANT for each in namespaces)
    await _check_topics(stores, await list_names(stores), namespaces, report, look_at_ledgers=look_at_ledgers)
    return report


async def inspect_namespace(stores: ExistingStores, name: NamespaceName) -> list[Finding]:
    """For a namespace that is to be handed over by a live Pulsar. It raises if the stores cannot be read just now."""
    report = PrecheckReport(is_for_handover=True)
    await _check_namespace(stores, name, report)
    await _check_topics(stores, await list_names(stores, name), {name}, report, look_at_ledgers=False)
    return report.findings


async def _check_topics(
    stores: ExistingStores,
    names: StoredNames,
    namespaces: set[NamespaceName],
    report: PrecheckReport,
    *,
    look_at_ledgers: bool,
) -> None:
    for path, why in names.unusable.items():
        report.add(path, f"cannot be served: {why}")

    async def visit(name: TopicName) -> None:
        with report.noting_errors(name):
            if await is_health_check(stores, name):
                return
            topic = await read_topic(stores, name)
            if topic.shadow:
                report.add(name, topic.shadow.problem)
                return
            if problem := request_size_check.oversized_record(stores, topic):
                report.add(name, problem)
            _check_topic(topic, name.namespace in namespaces, report)
            if name.local.endswith(_PENDING_ACKS) and not await _is_forced(stores, name):
                report.add(name, "holds acks made in transactions. Those of an open transaction are dropped")
            if look_at_ledgers:
                await _check_ledgers(stores, topic, report)

    async def visit_tables(namespace: NamespaceName) -> None:
        with report.noting_errors(TopicName(namespace, EVENTS)):
            for topic, found in (await read_policies(stores, namespace)).items():
                if found.unenforced:
                    report.add(topic, f"these policies are not enforced: {', '.join(sorted(found.unenforced))}")
                await _check_offload(stores, topic, found.policies, report)
        with report.noting_errors(TopicName(namespace, transactions.TABLES[0])):
            await _check_transactions(stores, namespace, report)

    await for_each(names.topics, visit)
    await for_each({name.namespace for name in names.topics if name.is_system_table}, visit_tables)
    report.findings = sorted(set(report.findings))


async def _check_cluster(stores: ExistingStores, report: PrecheckReport) -> None:
    if not stores.settings.join and (obstacle := await live_pulsar(stores)):
        report.add("cluster", obstacle)
    if obstacle := await request_size_check.limit_above_servers(stores):
        report.add("cluster", obstacle)
    if (found := await stores.store.get(paths.STORE)).version != ABSENT:
        with report.noting_errors("cluster"):
            check_store_record(found.value, stores.settings)
    elif await stores.pulsar_runs() and (obstacle := await wrong_cluster_name(stores)):
        report.add("cluster", obstacle)
    with report.noting_errors("cluster"):
        for key, reason in in_force(stores.settings, await read_dynamic(stores.store))[1].items():
            report.add("cluster", f"the dynamic setting {key[:100]} has no effect: {reason}")
    is_automatic = offload_policies.resolve(stores.settings).is_automatic
    if is_automatic and (why := await offload_check.why_no_archive(stores.cluster, {})):
        report.add("cluster", f"the offload thresholds in its settings offload nothing yet: {why}")


async def _check_namespace(stores: ExistingStores, name: NamespaceName, report: PrecheckReport) -> None:
    policies = (await stores.cluster.resources.fresh_namespace(name)).value
    if problem := request_size_check.oversized(stores, paths.namespace(name), len(msgspec.json.encode(policies))):
        report.add(name, problem)
    path = f"{paths.LOCAL_POLICIES}/{name}"
    if stores.settings.authorization or report.is_for_handover:  # A joined Pulsar has the same setting.
        policies = {key: value for key, value in policies.items() if key not in grants.KEYS}
    if keys := unenforced(policies | decode_document(path, await stores.store.get(path)).value):
        report.add(name, f"these policies are not enforced: {', '.join(sorted(keys))}")
    await _check_offload(stores, name, policies, report)
    try:
        resolve(stores.settings, policies)
    except msgspec.ValidationError as error:
        report.add(name, f"cannot be served: a policy has a form that Turnout does not know: {error}")
    for segment in await stores.configuration.children(paths.partitioned_in(name)):
        with suppress(InvalidName):
            report.counts["partitioned topics"] += _is_counted(TopicName(name, decode_segment(segment)))


def _is_counted(topic: TopicName) -> bool:
    return not topic.is_system and topic.namespace.tenant != _SYSTEM_TENANT


async def _check_offload(stores: ExistingStores, owner: object, policies: Json, report: PrecheckReport) -> None:
    if not offload_check.asks_for_offload(stores.settings, policies):
        return
    if report.is_for_handover:
        report.add(owner, "its offload_policies are not enforced while the cluster is joined")
    elif why := await offload_check.why_no_archive(stores.cluster, policies):
        report.add(owner, f"its offload_policies offload nothing yet: {why}")


def _check_topic(topic: StoredTopic, has_namespace: bool, report: PrecheckReport) -> None:
    name = topic.name
    if topic.data and not has_namespace:
        report.add(name, f"cannot be served: namespace {name.namespace} does not exist")
    if offloaded := [item.id for item in topic.ledgers.ledgers if item.offload.left_bookies]:
        report.add(name, f"offloaded ledgers cannot be read, and subscriptions wait at them: {_some(offloaded)}")
    if not _is_counted(name):
        return
    report.counts["schema versions"] += len(topic.schemas)
    if any(record.path == paths.log(name) for record in topic.records):
        report.counts["topics"] += 1
        report.counts["subscriptions"] += sum(not is_brokers_own(cursor) for cursor in topic.cursors)


async def _check_ledgers(stores: ExistingStores, topic: StoredTopic, report: PrecheckReport) -> None:
    offloaded = {item.id for item in topic.ledgers.ledgers if item.offload.left_bookies}

    async def is_missing(ledger: LabelledLedger) -> bool:
        address = await ledger_locations.address_of(stores, ledger)
        report.ledgers_by_cluster[address.cluster] += 1
        report.remapped += address.stored_id != ledger.ledger_id
        return not await ledger_locations.is_at(stores, ledger, address)

    ledgers = await ledger_locations.all_ledgers(stores, topic)
    ledgers = [each for each in ledgers if each.role != "data" or each.ledger_id not in offloaded]
    missing = [each for each, gone in zip(ledgers, await for_each(ledgers, is_missing, 4), strict=True) if gone]
    if missing:  # A broker that is live may have dropped them meanwhile.
        fresh = await ledger_locations.all_ledgers(stores, await read_topic(stores, topic.name))
        listed = {(each.role, each.address) for each in fresh}
        if names := [f"{each.address} ({each.role})" for each in missing if (each.role, each.address) in listed]:
            report.add(topic.name, f"ledgers are missing from storage, or are another topic's: {_some(names)}")


async def _check_transactions(stores: ExistingStores, namespace: NamespaceName, report: PrecheckReport) -> None:
    for name, snapshot in (await transactions.read_snapshots(stores, namespace)).items():
        if not await stores.cluster.catalog.exists(name):
            continue
        if await transactions.has_uncommitted(stores, name, snapshot):
            report.add(name, "was written in transactions, and is not served while it holds aborted or open ones")
        elif not await _is_forced(stores, name):
            report.add(name, "was written in transactions. All are committed, but its clients cannot start another")


async def _is_forced(stores: ExistingStores, name: TopicName) -> bool:
    mark = (await transaction_marks.read(stores.store, name)).value
    return mark is not None and mark.forced_through is not None


def _some(items: list[int] | list[str]) -> str:
    return ", ".join(map(str, items[:5])) + (f" and {len(items) - 5} more" if len(items) > 5 else "")
