"""The rate and CPU of Turnout and Apache Pulsar under a cheap load generator.

With any argument, `python -m benchmarks.throughput` only prints what it finds.
"""

import argparse
import fnmatch
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks import racers, tables
from benchmarks import throughput_rows as rows
from benchmarks.racers import Server
from benchmarks.throughput_loads import GENERATOR, Figures, Load, Round, figures_of, generate, generate_backlog
from tests.clients.drivers import go_program
from tests.support.credentials import SampleCredentials
from turnout.testing import standalone

ROUND_S: Final = 3
ROUNDS: Final = 5
_BUNDLES: Final = 16
# Warm-ups are multiples of a round's length, so that short rounds make a short run.
_TURNOUT_WARM_UP: Final = 0.5
_PULSAR_WARM_UP: Final = 2.5
_NEW_JVM_WARM_UP: Final = 5
"""Once for each new Pulsar, and for new bookies, before the warm-up of the first row."""


@dataclass
class Run:
    """Measures the chosen rows, and collects their figures. Turnout has a new broker for each row."""

    names: list[str]
    seconds: float
    rounds: int
    with_pulsar: bool
    folder: Path
    turnout: dict[str, Figures] = field(default_factory=dict)
    pulsar: dict[str, Figures] = field(default_factory=dict)

    def on_embedded_stores(self) -> None:
        for name in self._chosen(rows.PLAIN):
            with racers.turnout_cluster(1) as brokers:
                self._measure_turnout(name, partial(generate, brokers, rows.PLAIN[name].load))
        for name in self._chosen(rows.FEATURES):
            self._with_feature(name, rows.FEATURES[name])
        for name, count in itertools.product(self._chosen(rows.SCALING), (1, 2)):
            _, load = rows.SCALING[name]
            with racers.turnout_processes(count, {"defaultNumberOfNamespaceBundles": _BUNDLES}) as brokers:
                self._measure_turnout(rows.with_processes(name, count), partial(generate, brokers, load))
        if self.with_pulsar and self._chosen(rows.PLAIN):
            with racers.pulsar_standalone(self.folder / "pulsar") as server:
                self._measure_pulsar(server, rows.PLAIN)
            shutil.rmtree(self.folder / "pulsar")

    def on_bookies(self) -> None:
        if not (names := self._chosen(rows.ON_BOOKIES)):
            return
        with racers.bookies(self.folder) as storage:
            with racers.turnout_cluster(1, storage) as brokers:
                print("Warming up the bookies", flush=True)
                generate(brokers, Load(), _NEW_JVM_WARM_UP * self.seconds)
            for name in names:
                with racers.turnout_cluster(1, storage) as brokers:
                    self._measure_turnout(name, partial(generate, brokers, rows.ON_BOOKIES[name].load))
            if self.with_pulsar:
                with racers.pulsar_cluster(1, storage) as (server,):
                    self._measure_pulsar(server, rows.ON_BOOKIES)

    def _with_feature(self, name: str, row: rows.FeatureRow) -> None:
        load = rows.PLAIN[row.plain].load
        match row.feature:
            case "deduplication":
                with standalone(settings={"brokerDeduplicationEnabled": True}) as cluster:
                    brokers = [Server.of(cluster.brokers[0])]
                    self._measure_turnout(name, partial(generate, brokers, load, deduplicated=True))
            case "tls":
                credentials = SampleCredentials(self.folder / name)
                with standalone(settings=credentials.tls | {"brokerServicePort": -1}) as cluster:
                    brokers = [Server.of(cluster.brokers[0])]
                    self._measure_turnout(name, partial(generate, brokers, load, trust=credentials.trust_path))
            case "backlog":
                with standalone() as cluster:  # Each round has new processes, so there is nothing to warm up.
                    self.turnout[name] = self._measure(f"Turnout, {name}", partial(generate_backlog, cluster, load), 0)

    def _measure_turnout(self, name: str, run_for: Callable[[float], Round]) -> None:
        self.turnout[name] = self._measure(f"Turnout, {name}", run_for, _TURNOUT_WARM_UP)

    def _measure_pulsar(self, server: Server, table: Mapping[str, rows.PlainRow]) -> None:
        print("Warming up Pulsar", flush=True)
        generate([server], Load(), _NEW_JVM_WARM_UP * self.seconds)
        for name in self._chosen(table):
            run_for = partial(generate, [server], table[name].load)
            self.pulsar[name] = self._measure(f"Pulsar, {name}", run_for, _PULSAR_WARM_UP)

    def _measure(self, title: str, run_for: Callable[[float], Round], warm_up: float) -> Figures:
        print(title, flush=True)
        os.sync()  # What an earlier row left to be written must not slow this one.
        if warm_up:
            run_for(warm_up * self.seconds)
        return figures_of(partial(run_for, self.seconds), self.rounds)

    def _chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.names]


def _matching(pattern: str) -> list[str]:
    if not (names := fnmatch.filter(rows.NAMES, pattern)):
        raise argparse.ArgumentTypeError(f"no row is called {pattern!r}. Choose from: {', '.join(rows.NAMES)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.throughput", description=__doc__, epilog=f"rows: {', '.join(rows.NAMES)}"
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", type=_matching, help="a name, or a pattern such as 'tls-*'")
    parser.add_argument("--only-turnout", action="store_true", help="do not run Pulsar")
    parser.add_argument("--seconds", type=float, default=ROUND_S, help="a round's length (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="for each median (default: %(default)s)")
    given = parser.parse_args()
    if given.seconds <= 0 or given.rounds < 1:
        parser.error("--seconds and --rounds must be above 0")
    names = [name for matches in given.rows for name in matches] or list(rows.NAMES)
    go_program(GENERATOR)
    with tempfile.TemporaryDirectory(prefix="turnout-throughput-") as scratch:
        run = Run(names, given.seconds, given.rounds, not given.only_turnout, Path(scratch))
        try:
            run.on_embedded_stores()
            run.on_bookies()
        finally:
            found = rows.tables(run.turnout, run.pulsar)
            print("", *found.values(), sep="\n")
    if not sys.argv[1:]:
        for marker, table in found.items():
            tables.rewrite(marker, table)


if __name__ == "__main__":
    main()
