"""Metrics of offloads, backups and restores. Only the leader reports them."""

from collections.abc import AsyncIterator, Iterable

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout.admin.http.routing import AdminRequest


async def gauges(call: AdminRequest) -> AsyncIterator[Metric]:
    if await call.is_at_leader():
        for family in await _of_offloads(call):
            yield family


async def _of_offloads(call: AdminRequest) -> Iterable[Metric]:
    status = await call.moves.offloads.status()
    rows = (
        ("ledgers", "Ledgers that are being offloaded, or were last.", status.ledgers_total),
        ("copied_ledgers", "Those of them that have been copied.", status.ledgers_done),
        ("bytes", "Bytes that are being offloaded, or were last.", status.bytes_total),
        ("copied_bytes", "Those of them that have been copied.", status.bytes_done),
        ("failed_ledgers", "Ledgers that are due, and could not be offloaded or checked.", status.failed_ledger_count),
    )
    return [GaugeMetricFamily(f"turnout_offload_{name}", about, value) for name, about, value in rows]
