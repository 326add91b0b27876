"""Counts and times a broker's calls to a metadata store, under the names of Pulsar's `MetadataStoreStats`."""

from collections.abc import Sequence
from typing import Final

from prometheus_client import Counter, Histogram

from turnout.metadata.store import Delete, Operation, Put

_LATENCY_MS: Final = Histogram(
    "pulsar_metadata_store_ops_latency_ms",
    "The milliseconds that calls to the metadata store took.",
    ["name", "type", "status"],
    buckets=(1, 3, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000),
)
_PUT_BYTES: Final = Counter("pulsar_metadata_store_put_bytes", "Bytes written to the metadata store.", ["name"])


class MetadataMetrics:
    """One store's. A commit is one call, however many records it has: a `put` if it writes any, or else a `del`."""

    def __init__(self, name: str) -> None:
        self._put_bytes = _PUT_BYTES.labels(name)
        self._latencies = {
            (kind, succeeded): _LATENCY_MS.labels(name, kind, "success" if succeeded else "fail")
            for kind in ("get", "put", "del")
            for succeeded in (True, False)
        }

    def note(self, operations: Sequence[Operation], took_s: float, succeeded: bool) -> None:
        sizes = [len(each.value) for each in operations if isinstance(each, Put)]
        kind = "put" if sizes else "del" if any(isinstance(each, Delete) for each in operations) else "get"
        self._latencies[kind, succeeded].observe(took_s * 1000)
        if sizes and succeeded:
            self._put_bytes.inc(sum(sizes))
