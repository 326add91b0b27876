"""Metrics of offloads, backups and restores. Only the leader reports them."""

from collections.abc import AsyncIterator, Iterable
from math import inf

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout.admin.http.routing import AdminRequest
from turnout.cluster.ledgers import deletion_holds
from turnout.model.backup_calls import RestoreState
from turnout.runtime import clock


async def gauges(call: AdminRequest) -> AsyncIterator[Metric]:
    if await call.is_at_leader():
        for family in (*await _of_offloads(call), *await _of_backups(call), *await _of_restores(call)):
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


async def _of_backups(call: AdminRequest) -> Iterable[Metric]:
    age, missing, size = (
        GaugeMetricFamily(f"turnout_backup_{name}", about, labels=["scope", "location"])
        for name, about in (
            ("age_seconds", "Since the last complete backup began; +Inf if none was complete."),
            ("missing_topics", "Topics that the latest backup lacks."),
            ("bytes", "The size of the latest backup's ledgers."),
        )
    )
    for each in await call.moves.backups.last_backups():
        labels = [each.latest.scope, each.latest.location]
        age.add_metric(labels, max(0, clock.time_ms() - each.complete.started_at_ms) / 1000 if each.complete else inf)
        missing.add_metric(labels, each.latest.missing_topics)
        size.add_metric(labels, each.latest.size_bytes)
    running = len(await deletion_holds.in_force(call.cluster.store))
    return age, missing, size, GaugeMetricFamily("turnout_backup_running", "Backups that are being taken.", running)


async def _of_restores(call: AdminRequest) -> Iterable[Metric]:
    states = GaugeMetricFamily("turnout_restore_state", "1 for the present state.", labels=["location", "state"])
    ledgers, size = (
        GaugeMetricFamily(f"turnout_restore_{name}_left", about, labels=["location"])
        for name, about in (("ledgers", "Ledgers that are still read from the backup."), ("bytes", "Their size."))
    )
    # A location that was emptied and used again has a record for each time.
    restores = sorted(await call.moves.restores.status(), key=lambda each: each.started_at_ms)
    for location, restore in {each.location: each for each in restores}.items():
        for state in RestoreState:
            states.add_metric([location, state], state is restore.state)
        ledgers.add_metric([location], restore.ledgers_left)
        size.add_metric([location], restore.bytes_left)
    return states, ledgers, size
