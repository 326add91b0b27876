"""One seed: checked traffic on two regions and a green cluster, the schedule, and then the verdict."""

import random
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos import faults, moves
from tests.chaos.schedule import CLICKS, LOCAL, ORDERS, PAYMENTS, REPLICATED, Schedule
from tests.chaos.world import SETTINGS, ChaosClusters
from turnout.errors import TurnoutError
from turnout.testing import clusters, traffic

_LOOK_EVERY_S = 10
_SHOWN_PROBLEMS = 12


@dataclass
class Verdict:
    seed: int
    problems: list[str] = field(default_factory=list)
    timeline: list[str] = field(default_factory=list)
    kept_in: Path | None = None
    receipts: int = 0
    audited: int = 0
    seconds: float = 0

    @property
    def moves(self):
        return Counter(line.partition("MOVED ")[2].partition(":")[0] for line in self.timeline if "MOVED " in line)

    @property
    def faults(self):
        return sum("FAULT " in line for line in self.timeline)

    def __str__(self):
        if not self.problems:
            return (
                f"seed {self.seed} passed in {self.seconds:.0f} s: {self.receipts} receipts, "
                f"{self.moves.total()} moves, {self.faults} faults, {self.audited} messages audited"
            )
        heading = f"seed {self.seed} FAILED with {len(self.problems)} problems. Logs and stores: {self.kept_in}"
        again = f'Repeat it with: make chaos ARGS="--seeds {self.seed}"'
        return "\n".join([*self.timeline, heading, *(f"  {each}" for each in self.problems[:_SHOWN_PROBLEMS]), again])


class Failed(Exception):
    """With problems that the histories show."""


def run_seed(seed, seconds, spark, copies_on_spark=False, patience_s=240):
    """Call it inside `with_failpoints`. `patience_s` bounds each wait for something that must happen."""
    verdict, began_s, runs = Verdict(seed), time.monotonic(), {}
    settings = SETTINGS | {"metadataStoreSessionTimeoutMillis": faults.LEASE_S * 1000}
    settings |= {"pipeline.master": spark.connect_url()} if copies_on_spark else {}
    with clusters(names=("us", "eu", "green"), linked=True, settings=settings) as running:
        world = ChaosClusters(running, patience_s)
        try:
            _set_up(running)
            _under_traffic(world, seed, seconds, runs)
            _read_back(world, random.Random(seed), runs)
            verdict.audited, verdict.problems = spark.audit(running["us"], running["eu"], REPLICATED, patience_s)
            if verdict.audited < (due := runs["orders-us"].receipts + runs["orders-eu"].receipts):
                verdict.problems.append(f"the audit matched {verdict.audited} messages of {due}")
        except Failed:
            pass
        except (TimeoutError, TurnoutError) as error:
            verdict.problems.append("\n    ".join([str(error), *world.complaints()]))
        except Exception:
            verdict.problems.append(traceback.format_exc())
        verdict.problems += world.crashes() + _problems(runs)
        verdict.timeline, verdict.receipts = world.timeline, sum(run.receipts for run in runs.values())
        if verdict.problems:
            verdict.kept_in = world.keep(f"chaos-{seed}", runs)
    verdict.seconds = time.monotonic() - began_s
    return verdict


def _set_up(running):
    us, _, green = running
    us.add_broker()
    green.add_broker()
    running.replicate(REPLICATED, among=("us", "eu"))
    us.admin.put(f"/namespaces/{LOCAL}")
    us.admin.put(f"/persistent/{PAYMENTS}/partitions", 2)
    us.admin.put(f"/persistent/{CLICKS}")
    us.admin.post(f"/persistent/{CLICKS}/retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})


def _under_traffic(world, seed, seconds, runs):
    us, eu, _ = world.clusters
    loads = {
        "orders-us": (us, ORDERS, {"rate": 20, "subscriptions": {"billing": "Exclusive"}, "cumulative": ["billing"]}),
        "orders-eu": (eu, ORDERS, {"rate": 10, "subscriptions": {"shipping": "Failover"}, "producers": 1}),
        "payments": (us, PAYMENTS, {"rate": 50, "subscriptions": {"books": "Key_Shared"}, "readers": 1, "batching": 5}),
        "clicks": (us, CLICKS, {"rate": 20, "subscriptions": {"counts": "Shared"}, "schema": seed % 2 == 1}),
    }
    common = {"crashes": True, "deduplication": True, "hold": False, "cursor_interval_s": 2}
    common |= {"send_timeout_s": 2 * world.patience_s, "patience_s": world.patience_s / 2}
    with ExitStack() as stack:
        for name, (cluster, topic, options) in loads.items():
            runs[name] = stack.enter_context(traffic(cluster, topic, **common, **options))
        _play(world, Schedule(world, seed, seconds).lanes(), runs)
        world.note("the schedule is over")
        for cluster in world.clusters:
            moves.settle_storage(world, cluster)
        for run in runs.values():
            run.wait_for_progress(2, world.patience_s)
    world.note("the clients have closed")


def _play(world, lanes, runs):
    with ThreadPoolExecutor(len(lanes)) as pool:
        playing = [pool.submit(lane) for lane in lanes]
        try:
            while playing:
                ended, playing = wait(playing, _LOOK_EVERY_S, FIRST_EXCEPTION)
                for lane in ended:
                    lane.result()
                if _problems(runs):
                    raise Failed
        except BaseException:
            world.note("the run has failed")
            world.abandoned.set()
            raise


def _read_back(world, chance, runs):
    """After one more power cut, and through a flipped bit, which a reader must wait at."""
    us = world.clusters["us"]
    faults.power_cut(world, chance)
    stats = world.until("the ledgers of orders", lambda: us.admin.get(f"/persistent/{ORDERS}/internalStats"))
    first = next(each for each in stats["ledgers"] if each["entries"])
    folder = Path(us.admin.get(f"{moves.STORAGE}/{first['bookieCluster']}")["metadataServiceUri"][len("file://") :])
    file = folder / "ledgers" / str(first["storedLedgerId"])
    world.until("orders to be unloaded", lambda: [us.admin.put(f"/persistent/{ORDERS}/unload")])
    with ThreadPoolExecutor(1) as pool:
        with faults.flipped(file, chance):
            world.note(f"FAULT a flipped bit in {file}")
            reading = pool.submit(runs["orders-us"].reread)
            # It reads on if there is another copy, or if the entry is in a cache.
            world.until(
                "the reader", lambda: reading.done() or any(f"{file} is damaged" in b.log() for b in us.brokers)
            )
        reading.result()
    for name in ("orders-eu", "payments"):
        runs[name].reread()
    runs["clicks"].look_at_cursors()


def _problems(runs):
    anomalies = [f"{name}: {each.kind}: {each.detail}" for name, run in runs.items() for each in run.anomalies()]
    return anomalies + [f"{name}: client error: {each}" for name, run in runs.items() for each in run.events.errors]
