"""The latencies of publishing and of writing to storage, in the names, units and buckets that Pulsar has for them."""

from collections.abc import Iterable
from typing import Final

from prometheus_client.core import Metric

from turnout.admin.metrics.text_format import TextFamily
from turnout.log.appender import LATENCY_BOUNDS_MS, Appender
from turnout.runtime import clock
from turnout.runtime.latencies import BucketCounts
from turnout.topics.producer import PUBLISH_LATENCY

_QUANTILES: Final = (0.0, 0.5, 0.95, 0.99, 0.999, 0.9999, 1.0)
_STAGES: Final = {
    "pulsar_storage_write_latency": "from reaching the topic's log to being stored",
    "pulsar_storage_ledger_write_latency": "from being sent to storage to being stored",
}
_COLUMNS: Final = {
    **{f"le_{ms}".replace(".", "_"): f"Entries that took up to {ms} ms" for ms in LATENCY_BOUNDS_MS},
    "overflow": "Entries that took longer than the last bucket",
    "count": "Entries that were timed",
    "sum": "The microseconds that all entries took",
}
_IDLE: Final = (0,) * len(_COLUMNS)


def of_publishing() -> Iterable[Metric]:
    name = "pulsar_broker_publish_latency"
    family = Metric(name, "Milliseconds from accepting an entry to sending its receipt.", "summary")
    for quantile, latency_s in zip(_QUANTILES, PUBLISH_LATENCY.quantiles_s(clock.monotonic(), _QUANTILES), strict=True):
        family.add_sample(name, {"quantile": str(quantile)}, round(latency_s * 1000, 3))
    family.add_sample(f"{name}_count", {}, PUBLISH_LATENCY.count)
    family.add_sample(f"{name}_sum", {}, PUBLISH_LATENCY.sum_s * 1000)
    yield family


class WriteLatencies:
    """One scrape's write latencies. As in Pulsar, each bucket is a gauge of its own, over the last period that ended.

    They would double the lines of a scrape, so a topic has them only once it has stored an entry since it was loaded.
    """

    def __init__(self) -> None:
        self.families = [
            TextFamily(f"{name}_{column}", f"{about} {stage}, in the last period.")
            for name, stage in _STAGES.items()
            for column, about in _COLUMNS.items()
        ]
        self._now_s = clock.monotonic()
        self._sums: dict[str, list[int]] = {}

    def add(self, labels: str, appender: Appender) -> None:
        """Gives a topic lines of its own."""
        if appender.has_stored:
            self._write(labels, self._row(appender))

    def add_to_sum(self, labels: str, appender: Appender) -> None:
        """Adds a topic to others with the same labels. `write_sums` must follow."""
        if appender.has_stored:
            row, earlier = self._row(appender), self._sums.get(labels)
            self._sums[labels] = list(map(int.__add__, row, earlier)) if earlier else row

    def write_sums(self) -> None:
        for labels, row in self._sums.items():
            self._write(labels, row)

    def _row(self, appender: Appender) -> list[int]:
        stages = (appender.write_latency, appender.ledger_write_latency)
        return [value for stage in stages for value in _columns(stage.last_period(self._now_s))]

    def _write(self, labels: str, row: list[int]) -> None:
        for family, value in zip(self.families, row, strict=True):
            family.add(labels, value)


def _columns(period: BucketCounts | None) -> tuple[int, ...]:
    return (*period.counts, sum(period.counts), round(period.sum_s * 1e6)) if period else _IDLE
