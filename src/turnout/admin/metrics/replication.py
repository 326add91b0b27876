"""Replication's gauges, under PIP-370's names and under those that Pulsar ships."""

from collections.abc import AsyncIterator
from typing import Final

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout.admin.http.routing import AdminRequest
from turnout.admin.replication_totals import replication_totals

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


async def gauges(call: AdminRequest) -> AsyncIterator[Metric]:
    summary = await replication_totals(call.broker)
    for name, about, count in (
        ("count", "Topics that have a replicator.", summary.replicated_topics),
        ("disconnected_count", "Topics with a replicator that does not work.", summary.disconnected_topics),
    ):
        yield GaugeMetricFamily(f"pulsar_broker_replication_{name}", about, count)
    for name, (key, about) in _SUMS.items():
        family = GaugeMetricFamily(f"pulsar_replication_{name}", about, labels=("namespace", "remote_cluster"))
        for labels, total in summary.by_remote.items():
            family.add_metric(labels, total[key])
        yield family
