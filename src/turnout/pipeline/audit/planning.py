"""Looks at both sides before any message is read, and fixes what each owes the other.

Topics may be live. So each side is looked at twice: what it held at the first look must be on the other side by
the second, and what came between the looks may or may not be.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, NamedTuple

import msgspec

from turnout.client.admin import AdminError
from turnout.errors import BadRequest, NotFound
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.pipeline.audit.compacted_ledgers import NO_LEDGER, CompactionState, compaction_of
from turnout.pipeline.audit.digest_records import schema_digest
from turnout.pipeline.audit.findings import CONTINUING, Difference, Kind, Relation, TopicResult
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.pipeline.remote.binary_requests import schema_versions
from turnout.pipeline.remote.connection import Interrupted, RemoteRefused, connect_to_owner
from turnout.pipeline.remote.consumer import ReaderSubscription
from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.scope import Topics, logs_of, topics_in
from turnout.pipeline.remote.subscription_acks import (
    MIRROR_PREFIX,
    RemoteCursor,
    acked_through,
    cursors_of,
    job_cursors_of,
)
from turnout.pipeline.remote.topic_layout import TopicLayout, history_of, in_parallel, layout_of, locate
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.protocol.positions import EARLIEST, LATEST, Position

_POLL_S: Final = 0.1
_NEVER_MS: Final = 2**63 - 1
_CREATED_AT: Final = "turnout.createdAtMs"


class TopicView(msgspec.Struct, frozen=True):
    """One topic in one cluster. Fingerprints hold these, so a new field needs a default."""

    end: Position = EARLIEST
    due_through: Position = LATEST
    """The other side must hold everything up to here."""
    delivered_through: Position = LATEST
    """What lies beyond has not been sent to the other side, so it cannot have been trimmed there."""
    first_ledger: int = -1
    trimmed_through: Position | None = None
    has_trimmed: bool = False
    retained_since_ms: int = _NEVER_MS
    """Retention keeps whatever was published from then on."""
    cursors: dict[str, RemoteCursor] = {}
    earlier_cursors: dict[str, RemoteCursor] = {}
    """At the first look."""
    schemas: list[int] = []
    retention_starts_ms: int = _NEVER_MS
    """Retention keeps what was published from then on, as far as its size limit allows."""
    job_cursors: dict[str, RemoteCursor] = {}
    left_behind: list[str] = []
    """After a drain: subscriptions that only the drained cluster has."""
    compactions: list[CompactionState] = []
    """One for each cluster that compacts its part of the topic."""
    created_ms: int | None = None
    """0 where Turnout did not create the topic. None where it is not known, or a drain has made this part of it."""
    was_overtaken: bool = False
    """Whether it trimmed entries between the look and the reading."""

    @property
    def retains_everything(self) -> bool:
        return self.retained_since_ms == 0


class Look(NamedTuple):
    view: TopicView
    held: Extent
    layouts: tuple[TopicLayout, ...]

    @property
    def last(self) -> TopicLayout | None:
        return self.layouts[-1] if self.layouts else None

    @property
    def compacted(self) -> list[tuple[Endpoint, CompactionState]]:
        return [(layout.home, found) for layout in self.layouts if (found := compaction_of(layout))]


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
    source_home: Endpoint | None = None
    """None where a fingerprint stands for the source."""
    compacted: tuple[Sequence[tuple[Endpoint, CompactionState]], ...] = ((), ())
    """What there is to read besides the extents."""
    earlier_compacted_ledgers: tuple[frozenset[int], ...] = (frozenset(), frozenset())
    """At the first look, or in the fingerprint."""

    @property
    def compares_keys(self) -> bool:
        """A fingerprint has keys only for a topic that was compacted, and a drain leaves them where they are."""
        if self.result.relation in CONTINUING:
            return self.result.relation == "fingerprint" and bool(self.source.compactions)
        return bool(self.source.compactions) or any(each.ledger != NO_LEDGER for each in self.target.compactions)


def look(endpoint: Endpoint, topic: TopicName, *, follow: bool, since: Position = LATEST) -> Look:
    """With `follow`, a topic that has been migrated is seen as its clients see it."""
    if follow:
        history = history_of(endpoint, topic, since)
        layouts, held = history.layouts, history.held
    else:
        layouts = (found,) if (found := layout_of(endpoint, topic)) else ()
        held = found.held if found else Extent(topic, ())
    if not layouts:
        return Look(TopicView(), held, ())
    first, last, trimmed = layouts[0], layouts[-1], layouts[0].trimmed_through
    has_trimmed = (trimmed or EARLIEST) > EARLIEST
    retention_starts_ms, is_size_limited = _retention(first)
    of_each = [cursors_of(layout) for layout in layouts]
    side = TopicView(
        end=held.last if held else first.end,
        first_ledger=first.ledgers[0],
        trimmed_through=trimmed,
        has_trimmed=has_trimmed or first.stats.get("entriesAddedCounter", 0) > first.held.entries + _in_flight(first),
        retained_since_ms=_NEVER_MS if is_size_limited else retention_starts_ms,
        retention_starts_ms=retention_starts_ms,
        cursors=(cursors := _joined_cursors(layouts, of_each)),
        earlier_cursors=cursors,
        job_cursors=_joined_cursors(layouts, [job_cursors_of(layout) for layout in layouts]),
        left_behind=sorted(cursors.keys() - of_each[-1].keys()),
        schemas=list(filter(None, map(schema_digest, schema_versions(last.home, topic).values()))),
        compactions=list(filter(None, map(compaction_of, layouts))),
        created_ms=_created_ms(first),
    )
    return Look(side, held, layouts)


def _joined_cursors(
    layouts: Sequence[TopicLayout], of_each: Sequence[dict[str, RemoteCursor]]
) -> dict[str, RemoteCursor]:
    """After a drain, a subscription has a cursor in each cluster, for that cluster's ledgers."""
    joined: dict[str, RemoteCursor] = {}
    for layout, cursors in zip(layouts, of_each, strict=True):
        start = Position(layout.ledgers[0], -1)
        for name, cursor in cursors.items():
            if not (earlier := joined.get(name)):
                joined[name] = cursor
            elif earlier.is_complete:
                front = [(start, cursor.acked_through)] * (cursor.acked_through > start)
                ranges = (*earlier.ranges, *front, *cursor.ranges)
                joined[name] = msgspec.structs.replace(earlier, ranges=ranges, is_complete=cursor.is_complete)
    return joined


def _created_ms(layout: TopicLayout) -> int | None:
    """Turnout stamps a topic that it creates. The stamp stays through every move, also to Apache Pulsar."""
    if layout.drained_from(EARLIEST) or (properties := layout.stats.get("properties")) is None:
        return None
    return int(properties.get(_CREATED_AT, 0))


def _in_flight(layout: TopicLayout) -> int:
    return int(layout.stats.get("pendingAddEntriesCount", 0))


def _retention(layout: TopicLayout) -> tuple[int, bool]:
    """The earliest publish time that it keeps, and whether it has a size limit as well."""
    endpoint, topic = layout.home, layout.held.topic
    try:
        retention = endpoint.get(topic_path(topic.base, "retention"), applied=True) or {}
    except AdminError:  # Topic policies are off.
        try:
            retention = endpoint.get(f"/namespaces/{topic.namespace}/retention") or {}
        except AdminError:  # It takes a tenant's admin. So anything may be kept, and nothing is known to be.
            return 0, True
    minutes, megabytes = retention.get("retentionTimeInMinutes", 0), retention.get("retentionSizeInMB", 0)
    if not (minutes and megabytes):
        return _NEVER_MS, True
    return 0 if minutes < 0 else int(time.time() * 1000) - minutes * 60_000, megabytes > 0


def compacted_ledgers(compactions: Sequence[CompactionState | None]) -> frozenset[int]:
    return frozenset(each.ledger for each in compactions if each)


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
        raise BadRequest("the source and the target have the same URL. To compare a cluster with its past, use --save")
    ours, theirs = topics_to_audit(source, scope), topics_or_none(target, scope)
    names = _cluster_name(source), _cluster_name(target)
    logs = logs_of(
        {topic: min(count, theirs[topic]) for topic, count in ours.items() if _is_alike(count, theirs.get(topic))}
    )
    plans = in_parallel(lambda log: _PairPlan(source, target, log, names), logs)
    if alike := next((plan for plan in plans if plan.has_the_same_ledgers), None):
        alike.refuse_one_cluster()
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
            detail = (
                f"it has {counted(here, 'partition') if here else 'no partitions'} at the source and "
                f"{there or 'none'} at the target"
            )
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

    @property
    def has_the_same_ledgers(self) -> bool:
        ours, theirs = self._first
        return bool(ours and theirs and set(ours.ledgers) & set(theirs.ledgers))

    def refuse_one_cluster(self) -> None:
        """A cluster matches itself, and may have many addresses. Then a reader on one side shows on the other."""
        for here, there in (self._endpoints, self._endpoints[::-1]):
            # If this fails, so will the reading, which says why.
            with suppress(Interrupted, RemoteRefused), connect_to_owner(here, self._log) as connection:
                reader = ReaderSubscription(connection, self._log, LATEST)
                if reader.name in (there.find(topic_path(self._log, "stats")) or {}).get("subscriptions", {}):
                    raise BadRequest(
                        f"a reader of {self._log} at {here.admin_url} is served by {there.admin_url}, so the audit "
                        "would compare a cluster with itself. Check the admin URLs and the service URLs"
                    )

    def lags(self) -> bool:
        if self._running_mirrors and (copy := layout_of(self._endpoints[1], self._log)):  # noqa: SIM102
            if self._earlier_cursors.keys() - cursors_of(copy).keys():
                return True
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
        theirs = look(self._endpoints[1], self._log, follow=bool(migration))
        ours = look(self._endpoints[0], self._log, follow=False)
        source, target = ours.view, theirs.view
        relation: Relation = "drain" if migration else "replica" if any(self._replicators) else "copy"
        result = TopicResult(str(self._log), relation)
        if not migration:
            senders = [*self._mirrors, *self._replicators[0]]
            source = self._with_due_positions(source, self._first[0], ours.last, senders)
            target = self._with_due_positions(target, self._first[1], theirs.last, self._replicators[1])
            source = msgspec.structs.replace(source, earlier_cursors=self._earlier_cursors)
        elif any(each.has_entries for each in source.compactions):
            result.add_unverified(
                "the keys that compaction has kept stay on the drained source, and the target lacks them"
            )
        if relation == "replica" and None in self._names:
            result.add_unverified(
                "it is replicated, so the target was taken for another region, and its subscriptions and schemas were "
                "not compared. Run the audit as a superuser, who can read the clusters' names and so tell whether it "
                "is one"
            )
        return TopicPair(
            result,
            source,
            target,
            (ours.held, theirs.held),
            cursors_may_lag=relation == "replica" or bool(self._running_mirrors),
            clusters=(self._names[0], self._names[1]) if relation == "replica" else (None, None),
            source_home=self._endpoints[0],
            compacted=(ours.compacted, theirs.compacted),
            earlier_compacted_ledgers=tuple(
                compacted_ledgers([compaction_of(each)] if each else []) for each in self._first
            ),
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
