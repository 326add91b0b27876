"""The broker's CPU and the rows a second of a Spark read from storage, beside one through the broker."""

import time
from typing import Final

import psutil
from pyspark.sql import SparkSession

from benchmarks.spark_topics import KEEP_ALL, fill
from benchmarks.tables import publish, ratio, spread
from turnout.pipeline.spark_session import spark_session
from turnout.testing import standalone
from turnout.testing.cluster import Cluster

ROUNDS: Final = 3
SHAPES: Final = {
    "100 B, batched": (6_000_000, 100, True),
    "1 KiB, batched": (1_000_000, 1024, True),
    "100 B, unbatched": (1_000_000, 100, False),
}


def cpu_s(cluster: Cluster) -> float:
    return sum(psutil.Process(cluster.brokers[0].pid).cpu_times()[:2])


def scan(spark: SparkSession, cluster: Cluster, topic: str, *, direct: bool) -> tuple[float, float]:
    """The seconds for a read of all seven columns, and the broker's CPU in ms meanwhile, idling included."""
    options = {"admin.url": cluster.admin_url, "topic": topic, "readFromStorage": str(direct)}
    cpu_before_s, began = cpu_s(cluster), time.perf_counter()
    spark.read.format("turnout").options(**options).load().write.format("noop").mode("overwrite").save()
    return time.perf_counter() - began, 1000 * (cpu_s(cluster) - cpu_before_s)


def fill_and_seal(cluster: Cluster, topic: str, messages: int, size_bytes: int, batched: bool) -> None:
    fill([cluster], topic, messages, size_bytes, batched=batched)
    cluster.admin.put(f"/persistent/public/default/{topic}/unload")


def main() -> None:
    rows = []
    with standalone(settings=KEEP_ALL) as cluster, spark_session("benchmark", "local[*]", {}) as spark:
        fill_and_seal(cluster, "warm", 100_000, 100, True)
        scan(spark, cluster, "warm", direct=True)
        for number, (name, (messages, size_bytes, batched)) in enumerate(SHAPES.items()):
            fill_and_seal(cluster, topic := f"topic-{number}", messages, size_bytes, batched)
            (through_s, through_cpu), (direct_s, direct_cpu) = (
                zip(*(scan(spark, cluster, topic, direct=each) for _ in range(ROUNDS)), strict=True)
                for each in (False, True)
            )
            rate = spread([messages / took_s for took_s in direct_s]), ratio(through_s, direct_s)
            rows.append((name, f"{messages:,}", *rate, spread(direct_cpu), ratio(direct_cpu, through_cpu)))
    publish("spark_direct", ("", "Rows", "Rows a second", "Ratio", "The broker's CPU, ms", "Ratio"), rows)
