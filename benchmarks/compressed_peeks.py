"""Entries of a few KB that unpack to a lot, and large schemas: the broker's CPU, memory and longest stall."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Final, NamedTuple

import psutil

from benchmarks.runs import require
from tests.admin.packed_entries import batch_of, count_zeros, peak_bytes, send_packed
from tests.schemas.cases import asking, described, record
from tests.support.peer import Peer
from turnout.protocol import compression
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

PATH: Final = "/persistent/public/default/packed"
CALLERS: Final = 8
MAX_CPU_RATIO: Final = 12
MAX_STALL_S: Final = 0.1


class Cost(NamedTuple):
    cpu_s: float
    added_mb: float
    stall_s: float


def _at_once(call: Callable[[int], object]) -> list[object]:
    with ThreadPoolExecutor(CALLERS) as threads:
        return list(threads.map(call, range(CALLERS)))


def _peeks(cluster: Cluster, size_bytes: int, codec: int) -> None:
    with closing(Peer(cluster.service_url)) as peer:
        peer.subscribe("packed", permits=0).produce("packed")
        send_packed(peer, bytes(size_bytes), codec)
    answers = _at_once(lambda _: count_zeros(cluster.admin_url, f"{PATH}/subscription/sub/position/1"))
    require(answers == [(200, size_bytes)] * CALLERS, f"the peeks gave {answers}")


def zstd_peeks(cluster: Cluster, size_bytes: int) -> None:
    _peeks(cluster, size_bytes, compression.ZSTD)


def lz4_peeks(cluster: Cluster, size_bytes: int) -> None:
    _peeks(cluster, size_bytes, compression.LZ4)


def zlib_peeks(cluster: Cluster, size_bytes: int) -> None:
    _peeks(cluster, size_bytes, compression.ZLIB)


def compacted_batch(cluster: Cluster, count: int) -> None:
    """One batch of that many keys is compacted, and then readers ask for the topic's last message."""

    def last_index(number: int) -> int:
        with closing(Peer(cluster.service_url)) as reader:
            reader.subscribe("packed", permits=0, subscription=f"r{number}", durable=False, read_compacted=True)
            return reader.ask("last_id", "last_id_response", consumer_id=0).last.batch_index

    with closing(Peer(cluster.service_url)) as peer:
        peer.produce("packed")
        send_packed(peer, batch_of((b"%d" % number, bytes(200)) for number in range(count)), batch_size=count)
    cluster.admin.put(f"{PATH}/compaction")
    cluster.wait_until(lambda: cluster.admin.get(f"{PATH}/compaction")["status"] == "SUCCESS")
    require(_at_once(last_index) == [count - 1] * CALLERS, "a reader was told of another last message")


def wide_schemas(cluster: Cluster, count: int) -> None:
    """On a topic each, a record of that many fields gains one."""
    fields = [(f"f{number}", ["null", "int"], None) for number in range(count + 1)]
    old, new = described(record(*fields[:-1])), described(record(*fields))

    def evolve(number: int) -> str:
        with asking(cluster, f"public/default/wide-{number}") as ask:
            return ask.produce(old) + ask.upload(new) + ask.consume(old)

    require(_at_once(evolve) == ["01+"] * CALLERS, "a schema was refused")


LOADS: Final = {
    zstd_peeks: 250_000_000,
    lz4_peeks: 250_000_000,
    zlib_peeks: 250_000_000,
    compacted_batch: 65_000,
    wide_schemas: 18_000,
}


def cost(load: Callable[[Cluster, int], None], size: int) -> Cost:
    with standalone() as cluster:
        process = psutil.Process(pid := cluster.brokers[0].pid)
        cpu_s, resident_bytes = sum(process.cpu_times()[:2]), process.memory_info().rss
        load(cluster, size)
        cpu_s, added_bytes = sum(process.cpu_times()[:2]) - cpu_s, peak_bytes(pid) - resident_bytes
        stall = re.search(r"^turnout_event_loop_lag_max_seconds\S* (\S+)", cluster.admin.get("/metrics"), re.MULTILINE)
        return Cost(cpu_s, added_bytes / 1e6, float(stall[1]))


def main() -> None:
    print(f"{CALLERS} callers at once. Targets: a CPU ratio of at most {MAX_CPU_RATIO}, no stall over {MAX_STALL_S} s")
    print(f"{'':28}{'CPU s':>8}{'a tenth':>9}{'ratio':>7}{'added MB':>10}{'a tenth':>9}{'stall s':>9}")
    for load, size in LOADS.items():
        small, large = cost(load, size // 10), cost(load, size)
        ratio, stall_s = large.cpu_s / small.cpu_s, max(small.stall_s, large.stall_s)
        print(
            f"{load.__name__:16}{size:>12,}{large.cpu_s:8.2f}{small.cpu_s:9.2f}{ratio:7.1f}"
            f"{large.added_mb:10.0f}{small.added_mb:9.0f}{stall_s:9.3f}"
            f"{'' if ratio <= MAX_CPU_RATIO and stall_s <= MAX_STALL_S else '  MISSED'}",
            flush=True,
        )
