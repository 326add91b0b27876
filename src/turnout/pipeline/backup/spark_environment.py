"""The real outside of a backup job: the admin API, object stores, the cluster's storage, and Spark."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Final, TypeVar

import msgspec

from turnout.client.admin import AdminError
from turnout.config.store_access import StorageAccess
from turnout.errors import NotAllowed
from turnout.model.copy_job import CopyJob, CopyOutcome, LedgerCopy, StorageLocation
from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
from turnout.pipeline.copy import job as copy_job
from turnout.pipeline.direct.clients import read_config
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.storage.backends import open_for_reading, open_objects, storage_access

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
LIGHT_JVM: Final = copy_job.LIGHT_JVM


def admin_calls(endpoint: Endpoint) -> AdminCalls:
    def call(method: str, path: str, body: object, answer: type[T]) -> T:
        try:
            return msgspec.convert(endpoint.request(method, path, msgspec.to_builtins(body)), answer, str_keys=True)
        except AdminError as error:
            reason = str(error.details.get("reason", ""))
            if error.http_status in (404, 405) and (not reason or "has no route" in reason):
                raise NotAllowed(
                    f"{endpoint.admin_url} does not support backups. It is Apache Pulsar, or a Turnout that must be "
                    "upgraded"
                ) from None
            raise AdminError(reason or str(error), error.http_status, error.details) from None

    async def call_in_thread(method: str, path: str, body: object, answer: type[T]) -> T:
        return await _in_thread(lambda: call(method, path, body, answer))

    return call_in_thread


def spark_environment(
    spark: Callable[[], "SparkSession"],
    master: str,
    report: Callable[[str], None],
    *,
    concurrency: int,
    storage_config: str = "",
    max_bytes_per_second: int | None = None,
) -> BackupEnvironment:
    """`spark` is first called when there is a ledger to copy or to check."""
    settings = read_config(storage_config)

    async def reach_storage(uri: str, identity: str) -> StorageAccess:
        await (await open_for_reading(uri, identity, access := storage_access(settings, uri))).close()
        return access

    async def copy_ledgers(
        source: StorageLocation | None, target: StorageLocation, ledgers: list[LedgerCopy]
    ) -> AsyncGenerator[list[CopyOutcome]]:
        # A job that only checks reads at three times its rate, which is the traffic of a copy.
        rate = max_bytes_per_second and max(1, max_bytes_per_second // (1 if source else 3))
        job = CopyJob(master, {}, 0, concurrency, rate, source, target, ledgers)
        loop, finished = asyncio.get_running_loop(), asyncio.Queue[list[CopyOutcome] | None]()

        def report_task(outcomes: list[CopyOutcome]) -> None:
            loop.call_soon_threadsafe(finished.put_nowait, outcomes)

        running = _in_thread(lambda: copy_job.run(spark(), job, report_task))
        running.add_done_callback(lambda _: finished.put_nowait(None))
        try:
            while (outcomes := await finished.get()) is not None:
                yield outcomes
            await running
        finally:
            running.cancel()

    return BackupEnvironment(open_objects, reach_storage, copy_ledgers, report)


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """In a daemon thread, so that Ctrl-C waits neither for a Spark job nor for a cluster that does not answer."""
    outcome = Future[T]()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="turnout-backup", daemon=True).start()
    return asyncio.wrap_future(outcome)
