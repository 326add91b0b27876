"""The clusters of one run, the machine that they share, and the record of what was done to them."""

import os
import re
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.support import failpoints
from tests.support.failpoints.synced_bytes import SYNCED
from turnout.errors import TurnoutError
from turnout.testing.broker_process import BrokerFailed

SETTINGS = {
    "brokerDeduplicationEnabled": True,
    "defaultRetentionTimeInMinutes": -1,
    "defaultRetentionSizeInMB": -1,
    "managedLedgerMaxEntriesPerLedger": 200,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "bookieClusterSwitch.copyNiceness": 0,
}
_SECTOR_BYTES = 512
_STARTS = 20
_SHOWN_COMPLAINTS = 5

needs_linux = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="the disk faults need Linux")


@contextmanager
def with_failpoints(without=None):
    """For the brokers that are started inside it. `without` names a safeguard that they then lack."""
    with mock.patch.dict(os.environ, failpoints.environment(chaos=without)):
        yield


class Abandoned(Exception):
    """The run has failed elsewhere."""


class ChaosClusters:
    def __init__(self, clusters, patience_s):
        self.clusters = clusters
        self.patience_s = patience_s
        self.timeline = []
        self.abandoned = threading.Event()
        self._began_s = time.monotonic()

    @property
    def brokers(self):
        return [broker for cluster in self.clusters for broker in cluster.brokers]

    def note(self, text):
        """With the time of day too, by which the brokers' logs go."""
        self.timeline.append(f"{time.strftime('%H:%M:%S')} {time.monotonic() - self._began_s:6.1f}  {text}")

    def sleep(self, seconds):
        if self.abandoned.wait(seconds):
            raise Abandoned

    def until(self, what, condition, timeout_s=None):
        """Returns the condition's first true value. Any broker may be away or refuse meanwhile."""
        deadline_s, last, pause_s = time.monotonic() + (timeout_s or self.patience_s), "", 0.03
        while time.monotonic() < deadline_s:
            try:
                if value := condition():
                    return value
                last = ""
            except TurnoutError as error:
                last = f"; last: {error}"
            self.sleep(pause_s := min(pause_s * 1.5, 0.5))
        raise TimeoutError(f"waited in vain for {what}{last}")

    def revive(self, brokers):
        """As a supervisor would: a start may fail while the stores do."""
        for _ in range(_STARTS):
            for broker in (down := [each for each in brokers if not each.running]):
                broker.launch()
            for broker in down:
                try:
                    broker.wait_until_ready()
                except BrokerFailed as failure:
                    self.note(f"{label(broker)} did not start: {str(failure).splitlines()[-1]}")
            if all(each.running for each in brokers):
                return
        raise BrokerFailed(f"a broker did not start in {_STARTS} attempts")

    def cut_power(self, chance):
        """Kills every broker and copy job, and spoils whatever they had not synced. Returns how many bytes that was."""
        running = [broker for broker in self.brokers if broker.running]
        for broker in running:
            broker.pause()
        jobs = [job for broker in running for job in jobs_of(broker)]
        for process in (*jobs, *running):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.until("the copy jobs to die", lambda: not any(map(_is_alive, jobs)))
        return sum(_drop_unsynced(path, chance) for path in self.files("ledgers") + self.files("journals"))

    def files(self, kind):
        """The `ledgers` or `journals` of every storage cluster."""
        tops = (top for cluster in self.clusters for top in cluster.data_dir.glob(f"*/{kind}"))
        return sorted(Path(folder, name) for top in tops for folder, _, names in os.walk(top) for name in names)

    def crashes(self):
        """An exception that no code expected is a fault, even if the run survives it."""
        found = ((label(broker), broker.log().partition("Traceback")[2]) for broker in self.brokers)
        return [f"{name} logged a traceback{text[:2500]}" for name, text in found if text]

    def complaints(self):
        """Each broker's latest warnings, which may say why a run is stuck."""
        for broker in self.brokers:
            latest_first = dict.fromkeys(reversed(re.findall(r" (?:WARNING|ERROR) (.*)", broker.log())))
            yield from (f"{label(broker)} last said: {text}" for text in list(latest_first)[:_SHOWN_COMPLAINTS])

    def keep(self, prefix, runs):
        """Copies the logs and the stores to a folder that outlives the run, and returns it."""
        folder = Path(tempfile.mkdtemp(prefix=f"turnout-{prefix}-"))
        (folder / "timeline.txt").write_text("\n".join([*self.timeline, ""]))
        for name, run in runs.items():
            (folder / f"{name}.client.log").write_text("\n".join(run.client_log.lines()))
        for cluster in self.clusters:
            with suppress(shutil.Error):  # Files come and go under the copy.
                shutil.copytree(cluster.data_dir, folder / cluster.name, ignore=shutil.ignore_patterns("*-leases"))
        return folder


def folder_of(broker):
    return broker.config_path.parent


def label(broker):
    return f"{folder_of(broker).parent.name}/{folder_of(broker).name}"


def jobs_of(broker):
    jobs = []
    with suppress(psutil.Error):
        for child in psutil.Process(broker.pid).children():
            jobs += [child] * (child.name() != "cat")
    return jobs


def synced_bytes(file):
    """None if no process with failpoints has written to it."""
    try:
        return int(os.getxattr(file, SYNCED))
    except OSError:
        return None


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _drop_unsynced(path, chance):
    """Half of the time all of it goes. Else the tail keeps some length, and each of its sectors is kept or zeroed."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        size, at = os.fstat(file.fileno()).st_size, synced_bytes(file.fileno())
        if at is None or at >= size:
            return 0
        unsynced, end = size - at, chance.choice([at, chance.randint(at, size)])
        file.truncate(end)
        while at < end:
            stop = min(end, (at // _SECTOR_BYTES + 1) * _SECTOR_BYTES)
            if chance.random() < 0.5:
                os.pwrite(file.fileno(), bytes(stop - at), at)
            at = stop
        return unsynced
    return 0
