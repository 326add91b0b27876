"""The rows of the `throughput` benchmark, their targets, and the tables that show them."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Final, Literal, NamedTuple

from benchmarks.tables import markdown, shown, verdict
from benchmarks.throughput_loads import Figures, Load


class PlainRow(NamedTuple):
    """A load that both products run. The targets are shares of Pulsar's figures, on the embedded stores."""

    title: str
    load: Load
    least_rate: float
    most_cpu: Fraction


class FeatureRow(NamedTuple):
    """A plain row's load with one thing changed, which only Turnout runs."""

    title: str
    feature: Literal["deduplication", "tls", "backlog"]
    plain: str


PLAIN: Final = {
    "unbatched-100b": PlainRow("Unbatched 100 B", Load(), 10, Fraction(1, 20)),
    "unbatched-1kib": PlainRow("Unbatched 1 KiB", Load(size=1024), 3, Fraction(1, 5)),
    "batched-100b": PlainRow("Batched 100 B", Load(batch=100), 2, Fraction(1, 3)),
    "batched-1kib": PlainRow("Batched 1 KiB", Load(size=1024, batch=100), 1.2, Fraction(3, 5)),
    "100-topics": PlainRow("100 topics, unbatched 100 B", Load(topics=100), 3, Fraction(1, 6)),
    "10-subscriptions": PlainRow("10 subscriptions", Load(subscriptions=10), 10, Fraction(1, 20)),
    "shared": PlainRow("Shared, 4 consumers", Load(type="Shared", consumers=4), 5, Fraction(1, 10)),
    "key-shared": PlainRow("Key_Shared, 4 consumers", Load(type="Key_Shared", consumers=4), 4, Fraction(1, 8)),
}
ON_BOOKIES: Final = {f"bookies-{name}": row for name, row in PLAIN.items()}
LEAST_RATE_ON_BOOKIES: Final = 1.5
FEATURES: Final = {
    f"{feature}-{suffix}": FeatureRow(f"{title}, {size}", feature, f"unbatched-{suffix}")
    for feature, title in (("deduplication", "Deduplication"), ("tls", "TLS"), ("backlog", "Backlog from disk"))
    for suffix, size in (("100b", "100 B"), ("1kib", "1 KiB"))
}
MOST_FEATURE_CPU: Final = 2
"""As a multiple of the plain row's."""
SCALING: Final = {
    "processes-100b": ("100 topics, unbatched 100 B", Load(topics=100)),
    "processes-1kib": ("100 topics, unbatched 1 KiB", Load(size=1024, topics=100)),
}
"""Each is run on one process and on two, whose figures have the name that `with_processes` gives."""
NAMES: Final = (*PLAIN, *FEATURES, *SCALING, *ON_BOOKIES)

Results = Mapping[str, Figures]
"""One product's figures, by the name of the row."""


def with_processes(name: str, count: int) -> str:
    return f"{name} with {count}"


def tables(turnout: Results, pulsar: Results) -> dict[str, str]:
    """By their markers in the manual. A row needs both of the figures that it compares, and a table needs a row."""
    products = ("Messages a second (CPU µs for each)", "Turnout", "Pulsar", "Share of the rate", "Target", "")
    found = {
        "throughput": (
            (*products, "Share of the CPU", "Target", ""),
            [_embedded(row, turnout[name], pulsar[name]) for name, row in PLAIN.items() if name in pulsar],
        ),
        "throughput on bookies": (
            (*products, "Share of the CPU"),
            [_on_bookies(row, turnout[name], pulsar[name]) for name, row in ON_BOOKIES.items() if name in pulsar],
        ),
        "throughput with features": (
            (products[0], "With it", "Plain row", "Times the CPU", "Target", ""),
            [
                _with_feature(row, turnout[name], turnout[row.plain])
                for name, row in FEATURES.items()
                if {name, row.plain} <= turnout.keys()
            ],
        ),
        "throughput by processes": (
            (products[0], "One process", "Two", "Times the rate", "Times the CPU", "The generator's CPU µs: one, two"),
            [
                _by_processes(title, turnout[with_processes(name, 1)], turnout[with_processes(name, 2)])
                for name, (title, _) in SCALING.items()
                if with_processes(name, 2) in turnout
            ],
        ),
    }
    return {marker: markdown(heading, rows) for marker, (heading, rows) in found.items() if rows}


def _embedded(row: PlainRow, turnout: Figures, pulsar: Figures) -> tuple[str, ...]:
    rate = _at_least(turnout.rate / pulsar.rate, row.least_rate)
    return row.title, _cell(turnout), _cell(pulsar), *rate, *_at_most(turnout.cpu_us / pulsar.cpu_us, row.most_cpu)


def _on_bookies(row: PlainRow, turnout: Figures, pulsar: Figures) -> tuple[str, ...]:
    rate = _at_least(turnout.rate / pulsar.rate, LEAST_RATE_ON_BOOKIES)
    return row.title, _cell(turnout), _cell(pulsar), *rate, shown(turnout.cpu_us / pulsar.cpu_us)


def _with_feature(row: FeatureRow, figures: Figures, plain: Figures) -> tuple[str, ...]:
    return row.title, _cell(figures), _cell(plain), *_at_most(figures.cpu_us / plain.cpu_us, MOST_FEATURE_CPU)


def _by_processes(title: str, one: Figures, two: Figures) -> tuple[str, ...]:
    generator = f"{shown(one.generator_cpu_us)}, {shown(two.generator_cpu_us)}"
    return title, _cell(one), _cell(two), shown(two.rate / one.rate), shown(two.cpu_us / one.cpu_us), generator


def _cell(figures: Figures) -> str:
    return f"{shown(figures.rate)} ({shown(figures.cpu_us)})"


def _at_least(share: float, target: float) -> tuple[str, str, str]:
    return shown(share), f"at least {target:g}", verdict(share >= target)


def _at_most(share: float, target: Fraction | int) -> tuple[str, str, str]:
    return shown(share), f"at most {float(target):.3g}", verdict(share <= target)
