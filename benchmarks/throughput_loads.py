"""Runs the load generator in `load_generator/` against a server, and measures both."""

import itertools
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import psutil

from benchmarks.racers import Server
from benchmarks.runs import require
from benchmarks.tables import Samples, spread
from tests.clients.drivers import flags, go_program
from turnout.testing.cluster import Cluster

GENERATOR: Final = Path(__file__).with_name("load_generator")
_topics: Final = (f"load-{number}" for number in itertools.count())


class Load(NamedTuple):
    """Each field is a flag of the generator."""

    size: int = 100
    batch: int = 1
    topics: int = 1
    subscriptions: int = 1
    type: str = "Exclusive"
    consumers: int = 1


class Round(NamedTuple):
    """One run of the generator. Its times leave out the opening of the topics."""

    messages: int
    seconds: float
    server_cpu_s: float
    generator_cpu_s: float


class Figures(NamedTuple):
    rate: Samples
    """Messages a second, each confirmed and delivered to every subscription."""
    cpu_us: Samples
    generator_cpu_us: Samples


def generate(brokers: Sequence[Server], load: Load, seconds: float, **options: object) -> Round:
    """`options` are further flags of the generator."""
    options = {"url": brokers[0].service_url, "topic": next(_topics), "for": f"{seconds}s", "wait": True} | options
    command = [go_program(GENERATOR), *flags(**load._asdict(), **options)]
    processes, pipe = [psutil.Process(broker.pid) for broker in brokers], subprocess.PIPE

    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as generator:
        generator.stdout.readline()
        cpu_before_s = cpu_s()
        output, error = generator.communicate("\n")
    require(generator.returncode == 0, error.strip())
    server_cpu_s, found = cpu_s() - cpu_before_s, json.loads(output)
    require(found["brokers"] == len(brokers), f"{found['brokers']} of {len(brokers)} brokers had topics")
    return Round(found["messages"], found["seconds"], server_cpu_s, found["cpuSeconds"])


def generate_backlog(cluster: Cluster, load: Load, seconds: float) -> Round:
    """Writes a backlog, and reads it from disk. The time is that of reading, and the CPU is that of both."""
    (broker,), topic = cluster.brokers, next(_topics)
    written = generate([Server.of(broker)], load, seconds, topic=topic, only_send=True)
    cluster.stop()  # A new process has nothing in any cache of its own.
    drop_from_page_cache(cluster.data_dir)
    broker.start()
    read = generate([Server.of(broker)], load, seconds, topic=topic, only_receive=written.messages)
    disk_bytes = psutil.Process(broker.pid).io_counters().read_bytes
    require(
        disk_bytes >= read.messages * load.size,
        f"only {disk_bytes:,} bytes of the backlog came from disk. Set TMPDIR to a folder on a disk",
    )
    writing_us, reading_us = (each.server_cpu_s / each.messages * 1e6 for each in (written, read))
    print(f"    {disk_bytes / 1e6:,.0f} MB from disk; {writing_us:.2f} µs to write, {reading_us:.2f} µs to read")
    return read._replace(
        server_cpu_s=written.server_cpu_s + read.server_cpu_s,
        generator_cpu_s=written.generator_cpu_s + read.generator_cpu_s,
    )


def drop_from_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # The kernel drops only clean pages.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def figures_of(run: Callable[[], Round], count: int) -> Figures:
    rounds = [run() for _ in range(count)]
    each = [
        (it.messages / it.seconds, it.server_cpu_s / it.messages * 1e6, it.generator_cpu_s / it.messages * 1e6)
        for it in rounds
    ]
    figures = Figures(*zip(*each, strict=True))
    rate, server, generator = map(spread, figures)
    print(f"    {rate} a second; CPU in µs for each: server {server}, generator {generator}", flush=True)
    return figures
