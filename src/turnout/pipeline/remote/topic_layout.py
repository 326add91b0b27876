"""Which entries a topic holds, and in which clusters."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from turnout.client.admin import AdminError
from turnout.errors import Unavailable
from turnout.model.internal_cursors import COMPACTION
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.pipeline.remote.entry_ranges import Extent, LedgerSpan
from turnout.protocol.names import TopicName
from turnout.protocol.positions import LATEST, Position

T = TypeVar("T")
R = TypeVar("R")
_CALLS_AT_ONCE: Final = 8
_MAX_HOPS: Final = 8


@dataclass(frozen=True)
class TopicLayout:
    """A topic in one cluster, at one moment."""

    home: Endpoint
    held: Extent
    ledgers: tuple[int, ...]
    """Empty ones too."""
    trimmed_through: Position | None
    """The last entry that was trimmed, or EARLIEST. Apache Pulsar does not say."""
    stats: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def drains_to(self) -> Endpoint | None:
        return self.home.elsewhere(site) if (site := self.stats.get("migratedTo")) else None

    def drained_from(self, since: Position) -> Endpoint | None:
        """The cluster that this topic came from by a drain, if that one may hold entries after `since`."""
        site = self.stats.get("drainedFrom")
        return self.home.elsewhere(site) if site and since.ledger <= site["lastLedgerId"] else None

    @property
    def start(self) -> Position:
        """Every entry that the log holds lies after it."""
        return Position(self.ledgers[0], -1)

    @property
    def end(self) -> Position:
        """Every entry to come lies after it."""
        return self.held.last if self.held else self.start

    @property
    def horizon(self) -> Position | None:
        """How far the compacted ledger stands for the log, from `start` to `end`. None if there is none."""
        if (self.stats.get("compactedLedger") or {}).get("ledgerId", -1) < 0:
            return None
        reached = self.stats["cursors"].get(COMPACTION, {}).get("markDeletePosition")
        return max(self.start, min(Position.parse(reached), self.end)) if reached else self.start

    @property
    def compacted_bytes(self) -> int:
        """0 also where the broker does not know, as Turnout does not for a ledger that Apache Pulsar wrote."""
        return max(0, int((self.stats.get("compactedLedger") or {}).get("size", 0)))


def layout_of(home: Endpoint, topic: TopicName) -> TopicLayout | None:
    """None if the topic is not there, as a partition need not be until it is used."""
    return found if isinstance(found := locate(home, topic), TopicLayout) else None


def locate(home: Endpoint, topic: TopicName) -> TopicLayout | Endpoint | None:
    """The topic, or else the cluster that it has gone to."""
    retry = home.retry()
    while True:
        try:
            stats = home.get(topic_path(topic, "internalStats"))
        except AdminError as error:
            if error.http_status != 404:
                raise
            return home.elsewhere(site) if (site := error.details.get("migratedTo")) else None
        last, listed = Position.parse(stats["lastConfirmedEntry"]), stats["ledgers"]
        if not listed or last.ledger > listed[-1]["ledgerId"]:
            retry.block_after(
                Unavailable("it is between two ledgers, as a new one is being started"), f"list the ledgers of {topic}"
            )
            continue
        spans = []
        for ledger in listed:
            # Apache Pulsar shows no entries for the open ledger.
            count = last.entry + 1 if ledger["ledgerId"] == last.ledger else ledger["entries"]
            if count > 0 and ledger["ledgerId"] <= last.ledger:
                size_bytes = ledger["size"] or stats["currentLedgerSize"]
                spans.append(LedgerSpan(ledger["ledgerId"], 0, count, size_bytes / count, home))
        trimmed = Position.parse(stats["lastTrimmedEntry"]) if "lastTrimmedEntry" in stats else None
        return TopicLayout(
            home, Extent(topic, tuple(spans)), tuple(each["ledgerId"] for each in listed), trimmed, stats
        )


@dataclass(frozen=True)
class TopicHistory:
    """A topic in each cluster that holds some of it, oldest first. There are several only after a drain."""

    topic: TopicName
    layouts: tuple[TopicLayout, ...]

    @property
    def held(self) -> Extent:
        spans = (span for layout in self.layouts for span in layout.held.spans)
        return Extent(self.topic, tuple(sorted(spans, key=lambda span: span.ledger)))

    @property
    def end(self) -> Position:
        return self.held.last if self.held or not self.layouts else self.layouts[0].end

    @property
    def horizon(self) -> Position | None:
        return max((layout.horizon for layout in self.layouts if layout.horizon), default=None)


def history_of(endpoint: Endpoint, topic: TopicName, since: Position = LATEST) -> TopicHistory:
    """Follows migrations onward and, as far as `since` calls for, drains backward."""
    retry = endpoint.retry()
    while (layouts := _onward(endpoint, topic)) is None:
        retry.block_after(Unavailable("it is between two clusters, as it is being migrated"), f"find {topic}")
    while layouts and (former := layouts[0].drained_from(since)):
        if not (earlier := layout_of(former, topic)) or any(earlier.ledgers[0] in each.ledgers for each in layouts):
            break
        layouts.insert(0, earlier)
    return TopicHistory(topic, tuple(layouts))


def _onward(endpoint: Endpoint, topic: TopicName) -> list[TopicLayout] | None:
    """None while two clusters each name the other, as they do for a moment in a migration."""
    layouts, next_one = list[TopicLayout](), endpoint
    for _ in range(_MAX_HOPS):
        if not isinstance(found := locate(next_one, topic), TopicLayout):
            if not found:
                return layouts
            next_one = found
        elif any(found.ledgers[0] in each.ledgers for each in layouts):
            return layouts  # The cluster that it drains to has yet to take it.
        elif onward := found.drains_to:
            layouts, next_one = [*layouts, found], onward
        else:
            return [*layouts, found]
    return None


def home_of(endpoint: Endpoint, topic: TopicName) -> Endpoint:
    """The cluster that now takes the topic's messages and keeps its schemas."""
    layouts = history_of(endpoint, topic).layouts
    return layouts[-1].home if layouts else endpoint


def in_parallel(call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For calls that wait on a cluster."""
    if len(items) < 2:
        return [call(item) for item in items]
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        try:
            return list(pool.map(call, items))
        finally:
            pool.shutdown(cancel_futures=True)
