"""Entries of a few KB that unpack to a lot, and large schemas: the broker's CPU, memory and longest stall."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Final

from benchmarks import growth
from benchmarks.runs import require
from benchmarks.tables import publish
from tests.admin.packed_entries import batch_of, count_zeros, send_packed
from tests.schemas.cases import asking, described, record
from tests.support.peer import Peer
from turnout.protocol import compression
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

PATH: Final = "/persistent/public/default/packed"
CALLERS: Final = 8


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
    zstd_peeks: (250_000_000, "Peeks at an entry that unpacks to {:,} bytes, with Zstandard"),
    lz4_peeks: (250_000_000, "The same with LZ4"),
    zlib_peeks: (250_000_000, "The same with zlib"),
    compacted_batch: (65_000, "A batch of {:,} keys is compacted, and readers ask for the last message"),
    wide_schemas: (18_000, "Schemas of {:,} fields each gain one"),
}


def run(load: Callable[[Cluster, int], None], size: int, costs: list[growth.Cost]) -> None:
    with standalone() as cluster, growth.measuring(cluster, costs):
        load(cluster, size)


def main() -> None:
    rows = [growth.row(title, partial(run, load), size) for load, (size, title) in LOADS.items()]
    publish("compressed_peeks", growth.HEADING, rows)
