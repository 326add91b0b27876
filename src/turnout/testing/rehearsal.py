"""Every kind of move, in turn, on throwaway clusters under checked traffic."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, Protocol

from turnout.errors import TurnoutError
from turnout.net.urls import local_url
from turnout.plurals import counted
from turnout.testing import operations
from turnout.testing.cluster import Clusters, clusters
from turnout.testing.history_checker import AnomalyKind
from turnout.testing.operations import owners_of, transfer
from turnout.testing.process_group import ProcessGroup
from turnout.testing.traffic_run import Traffic, traffic

NAMESPACE: Final = "shop/orders"
_OUTAGE_S: Final = 2.0
_TIMEOUT_S: Final = 600.0
_LOOK_S: Final = 0.2
_KEEP_ALL: Final = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}


class RehearsalDisplay(Protocol):
    def say(self, line: str) -> None:
        """Something has happened."""

    def show(self, state: str) -> None:
        """How things stand now. It replaces what was shown before."""


@dataclass(frozen=True)
class MoveOutcome:
    move: str
    messages: int
    longest_pause_ms: float
    """Of any producer."""
    lost: int
    duplicated: int
    reordered: int
    faults: list[str]
    """Every anomaly, those counted above too, and each error that a client met."""


@dataclass(frozen=True)
class RehearsalLoad:
    topics: int
    rate: float
    """Messages a second, over all topics."""
    size_bytes: int


@contextlib.contextmanager
def rehearsal(load: RehearsalLoad, display: RehearsalDisplay) -> Iterator["Rehearsal"]:
    display.say("Starting three clusters: blue with two brokers, green, and the region remote")
    with clusters(names=("blue", "green", "remote"), linked=True, settings=_KEEP_ALL) as running:
        running["blue"].add_broker()
        running.replicate(NAMESPACE, among=("blue", "remote"))
        yield Rehearsal(running, load, display)


class Rehearsal:
    """Runs the moves one after another on the same topics. Each has fresh clients, and is judged by itself."""

    def __init__(self, running: Clusters, load: RehearsalLoad, display: RehearsalDisplay) -> None:
        self._clusters = running
        self.blue, self._green, self._remote = running
        self._load = load
        self._say, self._show = display.say, display.show
        self._topics = [f"persistent://{NAMESPACE}/topic-{number}" for number in range(load.topics)]
        self._runs: list[Traffic] = []

    def moves(self) -> Iterator[MoveOutcome]:
        for name, move in (
            ("transfer", self._transfer),
            ("storage switch", self._switch),
            ("region outage", self._outage),
            ("carry and rollback", self._carry),
        ):
            yield self._under_traffic(name, move)

    def audit(self) -> list[str]:
        """Returns the differences between blue and the region that it replicates to."""
        self._say("Auditing blue against remote with Spark")
        self._show("Spark reads both regions")
        ends = ["--source", self.blue.admin_url, "--target", self._remote.admin_url]
        command = [sys.executable, "-m", "turnout", "pipeline", "audit", *ends, "--scope", NAMESPACE, "--json"]
        with contextlib.closing(ProcessGroup()) as group:
            printed, logged = group.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate()
        if not printed.strip():
            last_line = logged.decode(errors="replace").strip().rpartition("\n")[2]
            raise TurnoutError(f"the audit did not run: {last_line}")
        report = json.loads(printed)
        self._say(f"  {sum(topic['matched'] for topic in report['topics'])} messages match")
        found = [f"{each['topic']}: {each['detail']}" for topic in report["topics"] for each in topic["differences"]]
        return found or ([] if report["passed"] else ["the audit failed"])

    def _under_traffic(self, name: str, move: Callable[[], None]) -> MoveOutcome:
        load = self._load
        self._say(name.capitalize())
        self._show("starting clients")
        with contextlib.ExitStack() as stack:
            self._runs = [
                stack.enter_context(
                    traffic(self.blue, topic, rate=load.rate / load.topics, size_bytes=load.size_bytes, hold=False)
                )
                for topic in self._topics
            ]
            self._show("the clients are running")
            began_s = time.monotonic()
            move()
            self._wait_for_progress()
        self._show("reading the topics again, to check them")
        for run in self._runs:
            run.reread()
        anomalies = [anomaly for run in self._runs for anomaly in run.anomalies()]
        kinds = Counter(anomaly.kind for anomaly in anomalies)
        outcome = MoveOutcome(
            name,
            sum(run.receipts for run in self._runs),
            1000 * max(run.longest_send_pause_s(began_s) for run in self._runs),
            kinds[AnomalyKind.LOST],
            kinds[AnomalyKind.DUPLICATE],
            kinds[AnomalyKind.REORDERED],
            [f"{each.kind}: {each.detail}" for each in anomalies]
            + [e for run in self._runs for e in run.client_errors],
        )
        self._say(f"  {outcome.messages} messages, {counted(len(outcome.faults), 'fault')}")
        return outcome

    def _transfer(self) -> None:
        for topic in self._topics:
            other = next(broker for broker in self.blue.brokers if broker not in owners_of(self.blue, topic))
            self._say(f"  {topic} goes to broker {other.id}")
            transfer(self.blue, topic, to=other)

    def _switch(self) -> None:
        admin, uri = self.blue.admin, local_url(self.blue.data_dir / "new-ledgers", "file")
        admin.post("/bookie-clusters/new", {"metadataServiceUri": uri, "status": "STANDBY"})
        self._say("  new ledgers go to the storage cluster 'new'")
        admin.post("/bookie-clusters/switch", {"target": "new", "advanceIds": True})
        self._follow("/bookie-clusters/status", "ROLLBACK_WINDOW")

    def _outage(self) -> None:
        def backlog() -> int:
            stats = (self.blue.admin.get(f"/{topic.replace('://', '/')}/stats") for topic in self._topics)
            return sum(each["replication"]["remote"]["replicationBacklog"] for each in stats)

        (proxy := self._clusters.link("blue", "remote")).cut()
        back_s = time.monotonic() + _OUTAGE_S
        self._watch(lambda: (f"remote is cut off, {backlog()} entries behind", time.monotonic() > back_s))
        self._say(f"  remote has been cut off for {_OUTAGE_S:g} s, and is {(behind := backlog())} entries behind")
        proxy.heal()
        self._watch(lambda: (f"remote is back, {(left := backlog())} entries behind", left <= behind // 4))
        self._say("  it has caught up")

    def _carry(self) -> None:
        migration = f"/migrations/{operations.start(self.blue, self._green, NAMESPACE)}"
        self._follow(migration, "EVACUATE", "RENAME", "DONE")
        self._wait_for_progress()
        self._say("  the clients are on green, and Spark copies the history")
        self._follow(migration, "DONE")
        self._say("  green needs nothing of blue. Rolling back")
        self.blue.admin.post(f"{migration}/rollback")
        self._follow(migration, "ROLLED_BACK")

    def _follow(self, path: str, *phases: str) -> None:
        def look() -> tuple[str, bool]:
            status = self.blue.admin.get(path)
            waiting = f", waiting for {status['waitingFor']}" if status["waitingFor"] else ""
            return status["phase"] + waiting, status["phase"] in phases

        self._watch(look)

    def _watch(self, look: Callable[[], tuple[str, bool]]) -> None:
        """`look` says how the move stands, and whether the wait is over."""
        deadline_s = time.monotonic() + _TIMEOUT_S
        while True:
            state, is_over = look()
            self._show(f"{sum(run.receipts for run in self._runs)} messages stored: {state}")
            if is_over:
                return
            if time.monotonic() > deadline_s:
                raise TimeoutError(state)
            time.sleep(_LOOK_S)

    def _wait_for_progress(self) -> None:
        for run in self._runs:
            run.wait_for_progress()
