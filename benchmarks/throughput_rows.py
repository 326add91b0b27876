"""The rows of the `throughput` benchmark and the tables that show them."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from benchmarks.tables import compared, markdown, ratio, spread
from benchmarks.throughput_loads import Figures, Load


class PlainRow(NamedTuple):
    """A load that both products run."""

    title: str
    load: Load


class FeatureRow(NamedTuple):
    """A plain row's load with one thing changed, which only Turnout runs."""

    title: str
    feature: Literal["deduplication", "tls", "backlog"]
    plain: str


PLAIN: Final = {
    "unbatched-100b": PlainRow("Unbatched 100 B", Load()),
    "unbatched-1kib": PlainRow("Unbatched 1 KiB", Load(size=1024)),
    "batched-100b": PlainRow("Batched 100 B", Load(batch=100)),
    "batched-1kib": PlainRow("Batched 1 KiB", Load(size=1024, batch=100)),
    "100-topics": PlainRow("100 topics, unbatched 100 B", Load(topics=100)),
    "10-subscriptions": PlainRow("10 subscriptions", Load(subscriptions=10)),
    "shared": PlainRow("Shared, 4 consumers", Load(type="Shared", consumers=4)),
    "key-shared": PlainRow("Key_Shared, 4 consumers", Load(type="Key_Shared", consumers=4)),
}
ON_BOOKIES: Final = {f"bookies-{name}": row for name, row in PLAIN.items()}
FEATURES: Final = {
    f"{feature}-{suffix}": FeatureRow(f"{title}, {size}", feature, f"unbatched-{suffix}")
    for feature, title in (("deduplication", "Deduplication"), ("tls", "TLS"), ("backlog", "Backlog from disk"))
    for suffix, size in (("100b", "100 B"), ("1kib", "1 KiB"))
}
SCALING: Final = {
    "processes-100b": ("16 bundles, unbatched 100 B", Load(topics=100)),
    "processes-1kib": ("16 bundles, unbatched 1 KiB", Load(size=1024, topics=100)),
}
"""Each is run on one process and on two, whose figures have the name that `with_processes` gives."""
NAMES: Final = (*PLAIN, *FEATURES, *SCALING, *ON_BOOKIES)

Results = Mapping[str, Figures]
"""One product's figures, by the name of the row."""


def with_processes(name: str, count: int) -> str:
    return f"{name} with {count}"


def tables(turnout: Results, pulsar: Results) -> dict[str, str]:
    """By their markers in the manual. A row needs both of the figures that it compares, and a table needs a row."""
    rate, cpu = "Messages a second", "CPU µs a message"
    products = ("Load", f"{rate}: Turnout", "Pulsar", "Ratio", f"{cpu}: Turnout", "Pulsar", "Ratio")

    def beside_pulsar(table: Mapping[str, PlainRow]) -> list[tuple[str, ...]]:
        return [_beside_pulsar(row, turnout[name], pulsar[name]) for name, row in table.items() if name in pulsar]

    found = {
        "throughput": (products, beside_pulsar(PLAIN)),
        "throughput on bookies": (products, beside_pulsar(ON_BOOKIES)),
        "throughput with features": (
            ("Load", rate, "Ratio", cpu, "Ratio"),
            [
                _with_feature(row, turnout[name], turnout[row.plain])
                for name, row in FEATURES.items()
                if {name, row.plain} <= turnout.keys()
            ],
        ),
        "throughput by processes": (
            ("Load", f"{rate}: two processes", "One", "Ratio", f"{cpu}: two processes", "One", "Ratio"),
            [
                _by_processes(title, turnout[with_processes(name, 1)], turnout[with_processes(name, 2)])
                for name, (title, _) in SCALING.items()
                if with_processes(name, 2) in turnout
            ],
        ),
    }
    return {marker: markdown(heading, rows) for marker, (heading, rows) in found.items() if rows}


def _beside_pulsar(row: PlainRow, turnout: Figures, pulsar: Figures) -> tuple[str, ...]:
    rate = compared(turnout.rate, pulsar.rate, more_is_better=True)
    return row.title, *rate, *compared(turnout.cpu_us, pulsar.cpu_us, more_is_better=False)


def _with_feature(row: FeatureRow, figures: Figures, plain: Figures) -> tuple[str, ...]:
    rate = spread(figures.rate), ratio(figures.rate, plain.rate)
    return row.title, *rate, spread(figures.cpu_us), ratio(figures.cpu_us, plain.cpu_us)


def _by_processes(title: str, one: Figures, two: Figures) -> tuple[str, ...]:
    rate = spread(two.rate), spread(one.rate), ratio(two.rate, one.rate)
    return title, *rate, spread(two.cpu_us), spread(one.cpu_us), ratio(two.cpu_us, one.cpu_us)
