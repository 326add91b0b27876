"""`/metrics`, in Prometheus's text format.

Counters of events are declared where the events happen. What can be read off the broker's state is gathered at each
scrape, by the functions in `GAUGES`, from `replication.py`, `storage.py`, `migrations.py` and `archives.py`.
`topics.py` has a line for each topic and subscription, and writes those itself through `text_format.py`.

Every sample has the label `cluster`. A name that begins with `pulsar_` is one that Pulsar's dashboards ask for.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import Final

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from turnout.admin.http.routing import AdminRequest, RawResponse, Routes
from turnout.admin.metrics import archives, migrations, replication, storage, topics
from turnout.auth.principals import Access
from turnout.runtime import threads

routes = Routes("")
prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call, unused-ignore]


async def _of_broker(call: AdminRequest) -> AsyncIterator[Metric]:
    yield GaugeMetricFamily("pulsar_broker_topics_count", "Topics that are loaded.", len(call.broker.loaded))


GAUGES: Final[tuple[Callable[[AdminRequest], AsyncIterator[Metric]], ...]] = (
    _of_broker,
    replication.gauges,
    storage.gauges,
    migrations.gauges,
    archives.gauges,
)


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@routes.add("GET", "/metrics", Access.METRICS)
async def metrics(call: AdminRequest) -> object:
    families = list(prometheus_client.REGISTRY.collect())
    for gather in GAUGES:
        families += [family async for family in gather(call)]
    cluster = {"cluster": call.cluster.settings.cluster_name}
    for family in families:
        family.samples = [sample._replace(labels=cluster | sample.labels) for sample in family.samples]
    pieces = [await threads.run_blocking(prometheus_client.generate_latest, _Scrape(families))]
    pieces += [piece for family in await topics.families(call) for piece in family.pieces()]
    body = await threads.run_blocking(b"".join, pieces)  # A large join lets other threads run.
    return RawResponse(body, "text/plain; version=0.0.4; charset=utf-8")
