"""Which entries a topic holds, and arithmetic on ranges of them."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self, TypeVar

from turnout.model.errors import Unavailable
from turnout.pipeline.remote.endpoint import Endpoint, Patience, topic_path
from turnout.protocol.names import TopicName

T = TypeVar("T")
R = TypeVar("R")
_CALLS_AT_ONCE: Final = 8


class Position(NamedTuple):
    ledger: int
    entry: int

    @classmethod
    def parse(cls, text: str) -> Self:
        ledger, entry = text.split(":")[:2]
        return cls(int(ledger), int(entry))

    def __str__(self) -> str:
        return f"{self.ledger}:{self.entry}"


EARLIEST: Final = Position(-1, -1)
LATEST: Final = Position(2**63 - 1, 2**63 - 1)


@dataclass(frozen=True, slots=True)
class Span:
    """Entries `first` to `stop`, exclusive, of one ledger."""

    ledger: int
    first: int
    stop: int
    entry_bytes: float
    """The ledger's mean."""
    home: Endpoint
    """The cluster that serves it."""

    @property
    def entries(self) -> int:
        return self.stop - self.first


@dataclass(frozen=True, slots=True)
class Extent:
    """Consecutive entries of one topic. It lists no empty span."""

    topic: TopicName
    spans: tuple[Span, ...]

    def __bool__(self) -> bool:
        return bool(self.spans)

    @property
    def entries(self) -> int:
        return sum(span.entries for span in self.spans)

    @property
    def size_bytes(self) -> int:
        """An estimate."""
        return round(sum(span.entries * span.entry_bytes for span in self.spans))

    @property
    def first(self) -> Position:
        return Position(self.spans[0].ledger, self.spans[0].first)

    @property
    def last(self) -> Position:
        return Position(self.spans[-1].ledger, self.spans[-1].stop - 1) if self.spans else EARLIEST

    def between(self, after: tuple[int, int], through: tuple[int, int] = LATEST) -> "Extent":
        return self._clipped(
            (
                span,
                after[1] + 1 if span.ledger == after[0] else 0,
                through[1] + 1 if span.ledger == through[0] else None,
            )
            for span in self.spans
            if after[0] <= span.ledger <= through[0]
        )

    def before(self, position: tuple[int, int]) -> "Extent":
        return self.between(EARLIEST, (position[0], position[1] - 1))

    def part(self, start: int, stop: int | None = None) -> "Extent":
        """As a slice of a list."""
        start, stop, _ = slice(start, stop).indices(self.entries)
        bounds = []
        for span in self.spans:
            bounds.append((span, span.first + start, span.first + stop))
            start, stop = start - span.entries, stop - span.entries
        return self._clipped(bounds)

    def up_to_bytes(self, limit_bytes: float) -> "Extent":
        count = 0
        for span in self.spans:
            count += (taken := min(span.entries, int(limit_bytes / max(1, span.entry_bytes))))
            if taken < span.entries:
                break
            limit_bytes -= taken * span.entry_bytes
        return self.part(0, count)

    def _clipped(self, bounds: Iterable[tuple[Span, int, int | None]]) -> "Extent":
        spans = []
        for span, first, stop in bounds:
            first, stop = max(first, span.first), span.stop if stop is None else min(stop, span.stop)
            if first < stop:
                spans.append(Span(span.ledger, first, stop, span.entry_bytes, span.home))
        return Extent(self.topic, tuple(spans))


class Migration(NamedTuple):
    to: Endpoint
    mode: str


@dataclass(frozen=True)
class Layout:
    """A topic in one cluster, at one moment."""

    home: Endpoint
    held: Extent
    ledgers: tuple[int, ...]
    """Empty ones too."""
    trimmed_through: Position | None
    """The last entry that was trimmed, or EARLIEST. Apache Pulsar does not say."""
    stats: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def migration(self) -> Migration | None:
        if not (moved := self.stats.get("migratedTo")):
            return None
        to = dataclasses.replace(self.home, admin_url=moved["adminUrl"], service_url=moved.get("serviceUrl"))
        return Migration(to, moved["mode"])

    @property
    def end(self) -> Position:
        """Every entry to come lies after it."""
        return self.held.last if self.held else Position(self.ledgers[0], -1)


def layout_of(home: Endpoint, topic: TopicName) -> Layout | None:
    """None if the topic does not exist, as a partition need not until it is used."""
    patience = Patience(home.timeout_s)
    while stats := home.find(topic_path(topic, "internalStats")):
        last, listed = Position.parse(stats["lastConfirmedEntry"]), stats["ledgers"]
        if not listed or last.ledger > listed[-1]["ledgerId"]:
            patience.wait_after(Unavailable("it is between two ledgers"), f"list the ledgers of {topic}")
            continue
        spans = []
        for ledger in listed:
            # Apache Pulsar shows no entries for the open ledger.
            count = last.entry + 1 if ledger["ledgerId"] == last.ledger else ledger["entries"]
            if count > 0 and ledger["ledgerId"] <= last.ledger:
                size_bytes = ledger["size"] or stats["currentLedgerSize"]
                spans.append(Span(ledger["ledgerId"], 0, count, size_bytes / count, home))
        trimmed = Position.parse(stats["lastTrimmedEntry"]) if "lastTrimmedEntry" in stats else None
        return Layout(home, Extent(topic, tuple(spans)), tuple(each["ledgerId"] for each in listed), trimmed, stats)
    return None


@dataclass(frozen=True)
class History:
    """A topic in each cluster that holds some of it, oldest first. There are several only after a drain."""

    topic: TopicName
    layouts: tuple[Layout, ...]

    @property
    def held(self) -> Extent:
        return Extent(self.topic, tuple(span for layout in self.layouts for span in layout.held.spans))

    @property
    def end(self) -> Position:
        return self.held.last if self.held or not self.layouts else self.layouts[0].end


def history_of(endpoint: Endpoint, topic: TopicName) -> History:
    layout = layout_of(endpoint, topic)
    return History(topic, (layout,) if layout else ())


def in_parallel(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For calls that wait on a cluster."""
    if len(items) < 2:
        return [call(item) for item in items]
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        try:
            return list(pool.map(call, items))
        finally:
            pool.shutdown(cancel_futures=True)
