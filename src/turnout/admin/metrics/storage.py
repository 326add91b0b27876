"""Metrics of the storage switch, and of each storage cluster.

What holds for the whole cluster comes from the leader alone, so that a sum over brokers counts it once.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from turnout.admin.http.routing import AdminRequest
from turnout.moves.switch.repair import failed_reads
from turnout.moves.switch.state import SwitchPhase
from turnout.moves.switch.status import read_outage, read_progress

_LABEL = "bookie_cluster"


async def gauges(call: AdminRequest) -> AsyncIterator[Metric]:
    if await call.is_at_leader():
        for family in (*await _of_switch(call), *await _of_clusters(call)):
            yield family


def of_this_broker(call: AdminRequest) -> Iterable[Metric]:
    epoch = call.broker.membership.me.storage_epoch
    yield GaugeMetricFamily("turnout_storage_broker_epoch", "The last switch that this broker has followed.", epoch)
    for name, about in (
        ("appended_entries", "Entries that this broker has sent to the storage cluster."),
        ("read_entries", "Entries that this broker has read from the storage cluster."),
        ("failures", "Calls and appends to the storage cluster that failed."),
    ):
        counter = CounterMetricFamily(f"turnout_storage_{name}", about, labels=[_LABEL])
        for cluster, breaker in call.cluster.storage.router.breakers.items():
            counter.add_metric([cluster], getattr(breaker, name))
        yield counter


async def _of_switch(call: AdminRequest) -> Iterable[Metric]:
    record, store = (await call.moves.switch.driver.read()).value, call.cluster.store
    progress, epoch = await read_progress(store, record.run), (await call.cluster.storage.epoch()).value.epoch
    plain = (
        ("epoch", "Rises with each switch and rollback.", epoch),
        ("ledgers", "Ledgers that the present run copies.", progress.ledgers_total),
        ("copied_ledgers", "Those that it has copied.", progress.ledgers_done),
        ("bytes", "Bytes that the present run copies.", progress.bytes_total),
        ("copied_bytes", "Those that it has copied.", progress.bytes_done),
        ("failed_ledgers", "Ledgers that it could not move.", record.failed_count),
        ("window_end_seconds", "When the rollback window ends, or 0.", (record.window_ends_ms or 0) / 1000),
    )
    phases = {each.value: each is record.phase for each in SwitchPhase}
    return [
        _by("phase", "switch_phase", "1 for the present phase.", phases),
        *(GaugeMetricFamily(f"turnout_storage_switch_{name}", about, value) for name, about, value in plain),
    ]


async def _of_clusters(call: AdminRequest) -> Iterable[Metric]:
    names = [each.name for each in await call.cluster.storage.clusters()]
    active, outage = await call.cluster.storage.active(), await read_outage(call.cluster.store)
    usage, queued = await call.moves.switch.usage.recent(), await call.cluster.deletions.pending()
    failed = await failed_reads(call.cluster.store)
    unreadable, unreachable = Counter(it.bookie_cluster for it in outage.ledgers), {it.name for it in outage.clusters}
    columns = (
        ("active", "1 if it takes new ledgers.", lambda name: name == active),
        ("ledgers", "Ledgers whose live copy it holds.", lambda name: usage[name].ledgers),
        ("bytes", "The size of those that are sealed.", lambda name: usage[name].bytes),
        ("retired_ledgers", "Old copies that it keeps for a rollback.", lambda name: usage[name].retired_ledgers),
        ("retired_bytes", "Their size.", lambda name: usage[name].retired_bytes),
        ("doomed_ledgers", "Copies that wait to be deleted.", lambda name: sum(it.cluster == name for it in queued)),
        ("failed_reads", "Copies that wait to be repaired.", lambda name: sum(it.cluster == name for it in failed)),
        ("gaps", "Ledgers whose end is unknown.", lambda name: usage[name].gaps),
        ("unreadable_ledgers", "Gaps, and ledgers that someone waits for.", lambda name: unreadable[name]),
        ("unreachable", "1 if it was left by force and does not answer.", lambda name: name in unreachable),
    )
    return [_by(_LABEL, f"cluster_{key}", about, {name: of(name) for name in names}) for key, about, of in columns]


def _by(label: str, name: str, about: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"turnout_storage_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
