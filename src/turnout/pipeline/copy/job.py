"""The Spark application that copies and checks ledgers, for the broker that started it.

Each line of standard input is a `CopyJob`, and an empty one ends the application. Each line of standard output is the
list of one task's outcomes, and an empty list ends the job.
"""

import asyncio
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING, Final

import msgspec

from turnout.model.copy_job import CopyJob, CopyOutcome, LedgerCopy
from turnout.runtime.allocator import reuse_buffers

if TYPE_CHECKING:
    import pyarrow
    from pyspark.sql import SparkSession

_TASK_BYTES: Final = 128 * 2**20
_TASK_LEDGERS: Final = 256
_PACED_TASK_S: Final = 2
LIGHT_JVM: Final = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
"""No byte passes through the JVM, which only schedules. These halve the CPU that its start takes."""


def plan_tasks(ledgers: Sequence[LedgerCopy], slots: int, bytes_per_second: float | None) -> list[list[LedgerCopy]]:
    """Tasks are large enough to be worth starting, yet small enough to fill the slots and to show progress."""
    share_bytes = sum(ledger.size_bytes for ledger in ledgers) / slots
    limit_bytes = min(_TASK_BYTES, max(share_bytes, 2**20), (bytes_per_second or _TASK_BYTES) * _PACED_TASK_S / slots)
    tasks: list[list[LedgerCopy]] = []
    size_bytes = 0
    for ledger in sorted(ledgers, key=lambda each: -each.size_bytes):
        if not tasks or size_bytes >= limit_bytes or len(tasks[-1]) == _TASK_LEDGERS:
            tasks.append([])
            size_bytes = 0
        tasks[-1].append(ledger)
        size_bytes += ledger.size_bytes
    return tasks


def run(spark: "SparkSession", job: CopyJob, report: Callable[[list[CopyOutcome]], object]) -> None:
    slots = job.concurrency
    if job.master.startswith("local"):
        slots = min(slots, spark.sparkContext.defaultParallelism)
    tasks = plan_tasks(job.ledgers, slots, job.max_bytes_per_second)
    slots = max(1, min(slots, len(tasks)))
    rate = job.max_bytes_per_second and job.max_bytes_per_second / slots

    def submit(ledgers: list[LedgerCopy]) -> list[CopyOutcome]:
        task = msgspec.structs.replace(job, conf={}, ledgers=ledgers)
        if not job.master.startswith("sc://"):  # Starting the SQL engine would cost seconds, for no query.
            return spark.sparkContext.parallelize([task], 1).flatMap(partial(_execute, rate)).collect()
        frame = spark.range(1, numPartitions=1).mapInArrow(partial(_execute_as_frame, rate, task), "outcome binary")
        return [msgspec.json.decode(row.outcome, type=CopyOutcome) for row in frame.collect()]

    # One Spark job for each task, so that outcomes are reported as they come and the slots bound the work.
    with ThreadPoolExecutor(slots) as pool:
        for done in as_completed([pool.submit(submit, ledgers) for ledgers in tasks]):
            report(done.result())


def _execute(rate: float | None, task: CopyJob) -> list[CopyOutcome]:
    from turnout.pipeline.copy.task import copy_ledgers

    reuse_buffers(16 * 2**20, 128 * 2**20)
    return asyncio.run(copy_ledgers(task.source, task.target, task.ledgers, rate))


def _execute_as_frame(rate: float | None, task: CopyJob, _: Iterable[object]) -> Iterator["pyarrow.RecordBatch"]:
    """Spark Connect has no RDDs."""
    import pyarrow

    yield pyarrow.record_batch({"outcome": list(map(msgspec.json.encode, _execute(rate, task)))})


def _listen_to_the_broker(requests: queue.SimpleQueue[bytes]) -> None:
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as lines:
        for line in lines:
            requests.put(line.strip())
    os._exit(1)  # The JVM follows, as its own input then ends.


def main() -> None:
    requests = queue.SimpleQueue[bytes]()
    threading.Thread(target=_listen_to_the_broker, args=[requests], daemon=True).start()
    jobs = (msgspec.json.decode(line, type=CopyJob) for line in iter(requests.get, b""))
    first, answers = next(jobs), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.nice(first.niceness)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Spark may print.
    from turnout.pipeline.spark_session import spark_session

    def report(outcomes: list[CopyOutcome]) -> None:
        answers.write(msgspec.json.encode(outcomes) + b"\n")
        answers.flush()

    try:
        with spark_session("turnout ledger copy", first.master, LIGHT_JVM | first.conf) as spark:
            for job in chain([first], jobs):
                run(spark, job, report)
                report([])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


if __name__ == "__main__":
    # By its real name, so that executors import what they run instead of being sent it.
    import_module("turnout.pipeline.copy.job").main()
