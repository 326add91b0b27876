"""Every kind of move, in turn, on throwaway clusters under checked traffic."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from turnout.model.errors import TurnoutError
from turnout.model.locations import local_url
from turnout.testing import migrating
from turnout.testing.checker import Kind
from turnout.testing.cluster import Clusters, clusters
from turnout.testing.ownership import owners_of, transfer
from turnout.testing.process_group import ProcessGroup
from turnout.testing.traffic_run import Traffic, traffic
from turnout.testing.waiting import wait_until

NAMESPACE: Final = "shop/orders"
_OUTAGE_S: Final = 2.0
_PATIENCE_S: Final = 600.0
_KEEP_ALL: Final = {"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}

Say = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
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
class Load:
    topics: int
    rate: float
    """Messages a second, over all topics."""
    size_bytes: int


@contextlib.contextmanager
def rehearsal(load: Load, say: Say) -> Iterator["Rehearsal"]:
    say("Starting three clusters: blue with two brokers, green, and the region remote")
    with clusters(names=("blue", "green", "remote"), linked=True, settings=_KEEP_ALL) as running:
        running["blue"].add_broker()
        running.replicate(NAMESPACE, among=("blue", "remote"))
        yield Rehearsal(running, load, say)


class Rehearsal:
    def __init__(self, running: Clusters, load: Load, say: Say) -> None:
        self._clusters = running
        self.blue, self._green, self._remote = running
        self._load = load
        self._say = say
        self._topics = [f"persistent://{NAMESPACE}/topic-{number}" for number in range(load.topics)]
        self._runs: list[Traffic] = []

    def moves(self) -> Iterator[Outcome]:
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
        ends = ["--source", self.blue.admin_url, "--target", self._remote.admin_url]
        command = [sys.executable, "-m", "turnout", "pipeline", "audit", *ends, "--scope", NAMESPACE, "--json"]
        with contextlib.closing(ProcessGroup()) as group:
            printed, logged = group.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate()
        if not printed.strip():
            raise TurnoutError(
                f"the audit did not run: {logged.decode(errors='replace').strip().rpartition(chr(10))[2]}"
            )
        report = json.loads(printed)
        self._say(f"  {sum(topic['matched'] for topic in report['topics'])} messages match")
        found = [f"{each['topic']}: {each['detail']}" for topic in report["topics"] for each in topic["differences"]]
        return found or ([] if report["passed"] else ["the audit failed"])

    def _under_traffic(self, name: str, move: Callable[[], None]) -> Outcome:
        load = self._load
        self._say(name.capitalize())
        with contextlib.ExitStack() as stack:
            self._runs = [
                stack.enter_context(
                    traffic(self.blue, topic, rate=load.rate / load.topics, size_bytes=load.size_bytes, hold=False)
                )
                for topic in self._topics
            ]
            began_s = time.monotonic()
            move()
            self._wait_for_progress()
        for run in self._runs:
            run.reread()
        anomalies = [anomaly for run in self._runs for anomaly in run.anomalies()]
        kinds = Counter(anomaly.kind for anomaly in anomalies)
        return Outcome(
            name,
            sum(run.receipts for run in self._runs),
            1000 * max(run.longest_send_pause_s(began_s) for run in self._runs),
            kinds[Kind.LOST],
            kinds[Kind.DUPLICATE],
            kinds[Kind.REORDERED],
            [f"{each.kind}: {each.detail}" for each in anomalies]
            + [e for run in self._runs for e in run.client_errors],
        )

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
        wait_until(lambda: admin.get("/bookie-clusters/status")["phase"] == "ROLLBACK_WINDOW", _PATIENCE_S)

    def _outage(self) -> None:
        def backlog() -> int:
            stats = (self.blue.admin.get(f"/{topic.replace('://', '/')}/stats") for topic in self._topics)
            return sum(each["replication"]["remote"]["replicationBacklog"] for each in stats)

        (link := self._clusters.link("blue", "remote")).cut()
        time.sleep(_OUTAGE_S)
        self._say(f"  remote has been cut off for {_OUTAGE_S:g} s, and is {(behind := backlog())} entries behind")
        link.heal()
        wait_until(lambda: backlog() <= behind // 4, _PATIENCE_S)
        self._say("  it has caught up")

    def _carry(self) -> None:
        migration = migrating.start(self.blue, self._green, NAMESPACE)
        migrating.reach(self.blue, migration, "EVACUATE", "RENAME", "DONE", timeout_s=_PATIENCE_S)
        self._wait_for_progress()
        self._say("  the clients are on green, and Spark copies the history")
        migrating.reach(self.blue, migration, timeout_s=_PATIENCE_S)
        self._say("  green needs nothing of blue. Rolling back")
        self.blue.admin.post(f"/migrations/{migration}/rollback")
        migrating.reach(self.blue, migration, "ROLLED_BACK", timeout_s=_PATIENCE_S)

    def _wait_for_progress(self) -> None:
        for run in self._runs:
            run.wait_for_progress()
