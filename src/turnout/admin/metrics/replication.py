"""Replication's gauges, under PIP-370's names and under those that Pulsar ships."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Final

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout.admin.routing import Call

_SUMS: Final = {
    "backlog": ("replicationBacklog", "Entries that the remote has not confirmed."),
    "rate_in": ("msgRateIn", "Messages a second from the remote."),
    "rate_out": ("msgRateOut", "Messages a second to the remote."),
    "throughput_in": ("msgThroughputIn", "Bytes a second from the remote."),
    "throughput_out": ("msgThroughputOut", "Bytes a second to the remote."),
    "connected_count": ("connected", "Replicators that work."),
    "disconnected_count": ("disconnected", "Replicators that do not."),
    "delay_in_seconds": ("replicationDelayInSeconds", "The age of the oldest entry that is not confirmed."),
}


async def gauges(call: Call) -> AsyncIterator[Metric]:
    totals: dict[tuple[str, str], Counter[str]] = {}
    replicated = disconnected = 0
    for topic in list(call.broker.topics.values()):
        remotes = await topic.replication.stats()
        for remote, stats in remotes.items():
            stats["disconnected"] = bool(stats["cursor"]) and not stats["connected"]
            total = totals.setdefault((str(topic.name.namespace), remote), Counter())
            for name, (key, _) in _SUMS.items():
                total[name] = max(total[name], stats[key]) if name == "delay_in_seconds" else total[name] + stats[key]
        replicated += any(stats["cursor"] for stats in remotes.values())
        disconnected += any(stats["disconnected"] for stats in remotes.values())
    yield GaugeMetricFamily("pulsar_broker_replication_count", "Topics that have a replicator.", replicated)
    yield GaugeMetricFamily(
        "pulsar_broker_replication_disconnected_count", "Topics with a replicator that does not work.", disconnected
    )
    for name, (_, about) in _SUMS.items():
        family = GaugeMetricFamily(f"pulsar_replication_{name}", about, labels=("namespace", "remote_cluster"))
        for labels, total in totals.items():
            family.add_metric(labels, total[name])
        yield family
