"""The migrations that this cluster has started. Only the leader reports them."""

from collections.abc import AsyncIterator

from prometheus_client.core import GaugeMetricFamily, Metric

from turnout.admin.http.routing import AdminRequest
from turnout.moves.migration.state import AT_REST, all_migrations
from turnout.runtime import clock


async def gauges(call: AdminRequest) -> AsyncIterator[Metric]:
    about = "The age of each migration that has not ended."
    family = GaugeMetricFamily("turnout_migration_running_seconds", about, labels=["id", "phase"])
    for each in await all_migrations(call.cluster.store) if await call.is_at_leader() else ():
        if each.phase not in AT_REST:
            family.add_metric([each.id, each.phase], clock.time() - each.started_ms / 1000)
    yield family
