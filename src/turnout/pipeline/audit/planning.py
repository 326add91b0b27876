"""Looks at both sides before any message is read, and fixes what each owes the other.

Topics may be live. So each side is looked at twice: what it held at the first look must be on the other side by
the second, and what came between the looks may or may not be.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import msgspec

from turnout.client.admin import AdminError
from turnout.errors import BadRequest, NotFound
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.pipeline.audit.digest_records import schema_digest
from turnout.pipeline.audit.findings import Difference, Kind, Relation, TopicResult
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.pipeline.remote.binary_requests import schema_versions
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.scope import Topics, logs_of, topics_in
from turnout.pipeline.remote.subscription_acks import MIRROR_PREFIX, RemoteCursor, acked_through, cursors_of
from turnout.pipeline.remote.topic_layout import TopicLayout, history_of, in_parallel, layout_of, locate
from turnout.protocol.names import TopicName
from turnout.protocol.positions import EARLIEST, LATEST, Position

_POLL_S: Final = 0.1


class TopicView(msgspec.Struct, frozen=True):
    """One topic in one cluster."""

    end: Position = EARLIEST
    due_through: Position = LATEST
    """The other side must hold everything up to here."""
    delivered_through: Position = LATEST
    """What lies beyond has not been sent to the other side, so it cannot have been trimmed there."""
    first_ledger: int = -1
    trimmed_through: Position | None = None
    has_trimmed: bool = False
    retained_since_ms: int = 2**63 - 1
    """Retention keeps whatever was published from then on."""
    cursors: dict[str, RemoteCursor] = {}
    earlier_cursors: dict[str, RemoteCursor] = {}
    """At the first look."""
    schemas: list[int] = []


@dataclass
class TopicPair:
    """One topic or partition, ready to be compared."""

    result: TopicResult
    source: TopicView
    target: TopicView
    extents: tuple[Extent | None, Extent | None]
    """None for the side that a fingerprint stands for."""
    cursors_may_lag: bool = False
    clusters: tuple[str | None, str | None] = (None, None)
    """The names of two regions."""


def look(
    endpoint: Endpoint, topic: TopicName, *, follow: bool, since: Position = LATEST
) -> tuple[TopicView, Extent, TopicLayout | None]:
    """With `follow`, a topic that has been migrated is seen as its clients see it."""
    if follow:
        history = history_of(endpoint, topic, since)
        layouts, held = history.layouts, history.held
    else:
        layouts = (found,) if (found := layout_of(endpoint, topic)) else ()
        held = found.held if found else Extent(topic, ())
    if not layouts:
        return TopicView(), held, None
    first, last, trimmed = layouts[0], layouts[-1], layouts[0].trimmed_through
    has_trimmed = (trimmed or EARLIEST) > EARLIEST
    side = TopicView(
        end=held.last if held else first.end,
        first_ledger=first.ledgers[0],
        trimmed_through=trimmed,
        has_trimmed=has_trimmed or first.stats.get("entriesAddedCounter", 0) > first.held.entries + _in_flight(first),
        retained_since_ms=2**63 - 1 if trimmed else _retained_since_ms(first.home, topic),
        cursors=(cursors := cursors_of(first) if len(layouts) == 1 else cursors_of(last) | cursors_of(first)),
        earlier_cursors=cursors,
        schemas=list(filter(None, map(schema_digest, schema_versions(last.home, topic).values()))),
    )
    return side, held, last


def _in_flight(layout: TopicLayout) -> int:
    return int(layout.stats.get("pendingAddEntriesCount", 0))


def _retained_since_ms(endpoint: Endpoint, topic: TopicName) -> int:
    try:
        retention = endpoint.get(topic_path(topic.base, "retention"), applied=True) or {}
    except AdminError:  # Topic policies are off.
        retention = endpoint.get(f"/namespaces/{topic.namespace}/retention") or {}
    minutes, megabytes = retention.get("retentionTimeInMinutes", 0), retention.get("retentionSizeInMB", 0)
    if megabytes >= 0:
        return 2**63 - 1
    return 0 if minutes < 0 else int(time.time() * 1000) - minutes * 60_000


def topics_to_audit(endpoint: Endpoint, scope: str | None) -> Topics:
    if not (topics := topics_in(endpoint, scope)):
        raise NotFound(f"{scope or 'the cluster'} has no topics at {endpoint.admin_url}, so there is nothing to audit")
    return topics


def topics_or_none(endpoint: Endpoint, scope: str | None) -> Topics:
    try:
        return topics_in(endpoint, scope)
    except NotFound:
        return {}


def plan_comparison(source: Endpoint, target: Endpoint, scope: str | None, wait_s: float) -> list[TopicPair]:
    if source.admin_url.rstrip("/") == target.admin_url.rstrip("/"):
        raise BadRequest("the source and the target are one URL. To compare a cluster with its past, use --save")
    ours, theirs = topics_to_audit(source, scope), topics_or_none(target, scope)
    names = _cluster_name(source), _cluster_name(target)
    logs = logs_of(
        {topic: min(count, theirs[topic]) for topic, count in ours.items() if _is_alike(count, theirs.get(topic))}
    )
    plans = in_parallel(lambda log: _PairPlan(source, target, log, names), logs)
    deadline, waiting = time.monotonic() + wait_s, plans
    while waiting := [plan for plan, lags in zip(waiting, in_parallel(_PairPlan.lags, waiting), strict=True) if lags]:
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_S)
    pairs = in_parallel(_PairPlan.finish, plans)
    for plan in waiting:
        pairs[plans.index(plan)].result.notes.append(f"the copy was still catching up after {wait_s:g} s (see --wait)")
    may_grow = any(pair.result.relation == "drain" for pair in pairs)
    return [*pairs, *unlike_topics(ours, theirs, may_grow)]


def _is_alike(count: int, other: int | None) -> bool:
    return other is not None and bool(count) == bool(other)


def unlike_topics(ours: Topics, theirs: Topics, may_grow: bool) -> list[TopicPair]:
    pairs = []
    for topic in sorted(ours.keys() | theirs.keys()):
        here, there = ours.get(topic), theirs.get(topic)
        if here == there or (may_grow and (here is None or 0 < here < (there or 0))):
            continue
        if here is None or there is None:
            detail = f"only the {'target' if here is None else 'source'} has this topic"
        else:
            detail = f"it has {here or 'no'} partitions at the source and {there or 'none'} at the target"
        pairs.append(_failed(topic, "topic", detail))
    return pairs


def _failed(topic: TopicName, kind: Kind, detail: str) -> TopicPair:
    (result := TopicResult(str(topic))).add(Difference(kind, str(topic), detail))
    return TopicPair(result, TopicView(), TopicView(), (Extent(topic, ()), Extent(topic, ())))


def _cluster_name(endpoint: Endpoint) -> str | None:
    try:
        return str(endpoint.get("/brokers/configuration/runtime")["clusterName"])
    except AdminError:  # It takes a superuser.
        return None


class _PairPlan:
    """One topic between the two looks. Making it is the first look, and `finish` is the second."""

    def __init__(self, source: Endpoint, target: Endpoint, log: TopicName, names: Sequence[str | None]) -> None:
        self._endpoints, self._log, self._names = (source, target), log, names
        found = locate(source, log), locate(target, log)
        self._first = [each if isinstance(each, TopicLayout) else None for each in found]
        self._gone = [
            (side, to) for side, to in zip(("source", "target"), found, strict=True) if isinstance(to, Endpoint)
        ]
        self._earlier_cursors = cursors_of(self._first[0]) if self._first[0] else {}
        ours, theirs = (list(layout.stats["cursors"]) if layout else [] for layout in self._first)
        self._mirrors = [name for name in ours if name.startswith(MIRROR_PREFIX)]
        self._replicators = _replicators(ours, names[1]), _replicators(theirs, names[0])
        # A mirror has a subscription at its target for as long as it runs.
        self._running_mirrors = [name for name in self._mirrors if name in theirs]

    def lags(self) -> bool:
        senders = [*self._running_mirrors, *self._replicators[0]], self._replicators[1]
        for first, names in zip(self._first, senders, strict=True):
            if first and first.held and names and (now := layout_of(first.home, self._log)):  # noqa: SIM102
                if any(first.held.between(acked_through(now, name) or LATEST) for name in names):
                    return True
        return False

    def finish(self) -> TopicPair:
        for side, to in self._gone:
            detail = (
                f"the {side} no longer holds it: it is at {to.admin_url}. To audit a carry, "
                "--save a fingerprint before it and check --against that afterwards"
            )
            return _failed(self._log, "unreadable", detail)
        migration = (
            self._first[0] and self._first[0].drains_to and self._first[1] and self._first[1].drained_from(EARLIEST)
        )
        target, target_held, target_layout = look(self._endpoints[1], self._log, follow=bool(migration))
        source, source_held, source_layout = look(self._endpoints[0], self._log, follow=False)
        relation: Relation = "replica" if any(self._replicators) else "copy"
        if migration:
            relation = "drain"
        else:
            source = self._with_due_positions(
                source, self._first[0], source_layout, [*self._mirrors, *self._replicators[0]]
            )
            target = self._with_due_positions(target, self._first[1], target_layout, self._replicators[1])
            source = msgspec.structs.replace(source, earlier_cursors=self._earlier_cursors)
        regions = (self._names[0], self._names[1]) if relation == "replica" else (None, None)
        may_lag = relation == "replica" or bool(self._running_mirrors)
        return TopicPair(
            TopicResult(str(self._log), relation), source, target, (source_held, target_held), may_lag, regions
        )

    @staticmethod
    def _with_due_positions(
        side: TopicView, first: TopicLayout | None, now: TopicLayout | None, senders: Sequence[str]
    ) -> TopicView:
        sent = [position for name in senders if now and (position := acked_through(now, name))]
        due = first.end if first else EARLIEST
        return msgspec.structs.replace(side, due_through=due, delivered_through=max(sent, default=LATEST))


def _replicators(cursors: Sequence[str], remote: str | None) -> list[str]:
    found = [name for name in cursors if name.startswith(REPLICATOR_PREFIX)]
    return [name for name in found if remote in (None, name.removeprefix(REPLICATOR_PREFIX))]
