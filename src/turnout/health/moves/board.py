"""Lists a cluster's moves. It fetches what their records leave out, from the other cluster of a migration too."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Final

import msgspec
from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import RpcMethod
from turnout.cluster.topic_locations import Placement
from turnout.errors import TurnoutError
from turnout.health.inspector import STORE_DEADLINE_S
from turnout.health.moves import of_migrations, of_storage, of_takeover
from turnout.health.moves.of_migrations import MigrationFacts
from turnout.health.moves.of_storage import STORAGE_MOVE
from turnout.health.moves.status import MoveProgress, MoveStatus, TopicInMove, share
from turnout.health.records import ClusterRecords
from turnout.health.sampler import Sampler, Samplers
from turnout.health.survey import PEER_DEADLINE_S, Survey, Surveyor
from turnout.model.backup_calls import RestoreStatus
from turnout.model.migration_types import RemoteCluster, Scope
from turnout.moves.migration import inventory
from turnout.moves.migration.rpc import is_unknown_call
from turnout.moves.migration.state import AT_REST, Migration, MigrationPhase, MigrationProgress
from turnout.moves.service import MoveServices
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks
from turnout.takeover.service import TakeoverService
from turnout.takeover.status import TakeoverStatus

MAX_LISTED_TOPICS: Final = 1000
_REST: Final = 20
_SHORT_DEADLINE_S: Final = 1.0
"""For what is fetched on behalf of another cluster, which has a deadline of its own."""


class DescribeMove(msgspec.Struct, frozen=True):
    id: str
    storage_move: MoveStatus | None = None
    """The caller's own, from which the source of a carry learns how far its target has copied."""
    counts_topics: bool = False


class DescribedMove(msgspec.Struct, frozen=True):
    move: MoveStatus | None = None


DESCRIBE_MOVE: Final = RpcMethod("describe-move", DescribeMove, DescribedMove, timeout_s=3)
"""It is answered from the asked cluster's own knowledge, and so never leads to another such call."""


@dataclass(frozen=True)
class FetchedForMoves:
    """The facts that are fetched beside a survey, and at the same time."""

    answers: dict[str, DescribedMove | TurnoutError] = field(default_factory=dict)
    """From the other cluster of each migration that has not ended."""
    moved: dict[str, MoveProgress | None] = field(default_factory=dict)
    restores: list[RestoreStatus] = field(default_factory=list)
    takeover: TakeoverStatus | None = None


class MoveBoard:
    """A list of moves takes two steps, `fetch` and `describe`, so that a survey can run during the first."""

    def __init__(
        self, broker: Broker, moves: MoveServices, takeover: TakeoverService, surveyor: Surveyor, tasks: Tasks
    ) -> None:
        self._cluster = broker.cluster
        self._migrations = moves.migrations
        self._takeover = takeover
        self._surveyor = surveyor
        self._restores = Sampler(tasks, moves.restores.status)
        self._takeover_status = Sampler(tasks, lambda: takeover.status(Scope("")))
        self._answers = Samplers[DescribedMove](tasks)
        self._topic_states = Samplers[dict[TopicName, str]](tasks)
        moves.migrations.cluster_rpc.serve(DESCRIBE_MOVE, self._describe_for_other_cluster)

    async def fetch(self, records: ClusterRecords, *, is_for_findings: bool) -> FetchedForMoves:
        """Findings need no count of topics, and nothing from the source of a migration whose topics have all come."""
        unfinished = [each for each in records.migrations if each.phase not in AT_REST]
        asked = {each.id: (each.target, _wanted_from_target(each)) for each in unfinished}
        for each in records.incoming:
            if each.is_open or (each.mode and not each.ended_in and not is_for_findings):
                asked[each.id] = (each.source, each.id)
        counted = [] if is_for_findings else unfinished
        answers, moved, restores, takeover = await asyncio.gather(
            asyncio.gather(*(self._ask(*each, counts_topics=not is_for_findings) for each in asked.values())),
            asyncio.gather(*(self._count_moved(each, STORE_DEADLINE_S) for each in counted)),
            self._restores.or_last(STORE_DEADLINE_S) if records.restores else _nothing(),
            self._takeover_status.or_last(PEER_DEADLINE_S, rest=_REST) if self._takeover.member else _nothing(),
        )
        return FetchedForMoves(
            dict(zip(asked, answers, strict=True)),
            dict(zip((each.id for each in counted), moved, strict=True)),
            restores or [],
            takeover,
        )

    def describe(self, survey: Survey, records: ClusterRecords, fetched: FetchedForMoves) -> list[MoveStatus]:
        """Those that have not ended come first, and then the newest."""
        switch, here = of_storage.of_switch(survey, records), self._cluster.settings.cluster_name
        found = [switch, of_storage.of_offload(records.offload, records) if records.offload else None]
        found += [of_storage.of_restore(each, switch) for each in fetched.restores]
        for migration in records.migrations:
            facts = _facts(
                migration, survey, records, fetched.moved.get(migration.id), fetched.answers.get(migration.id)
            )
            found.append(of_migrations.outgoing(migration, facts))
        found += [of_migrations.incoming(it, here, *_unpack(fetched.answers.get(it.id))) for it in records.incoming]
        if fetched.takeover and fetched.takeover.joined:
            found.append(of_takeover.of_joining(fetched.takeover))
        elif records.expected_from_pulsar:
            found.append(of_takeover.of_expecting(records.expected_from_pulsar))
        return sorted(filter(None, found), key=lambda each: (each.has_ended, -(each.started_at or survey.now_ms)))

    async def with_topics(self, move: MoveStatus, records: ClusterRecords) -> MoveStatus:
        """Adds a migration's topics, those that wait first. It reads the records of all topics in the scope."""
        if move.kind != "migration":
            return move
        if migration := next((each for each in records.migrations if each.id == move.id), None):
            sampler = self._states_of(migration)
        else:
            sampler = self._topic_states.of(move.id, partial(self._arrivals, move.id, Scope(move.scope or "")))
        if (states := await sampler.or_last(_SHORT_DEADLINE_S, rest=_REST)) is None:
            return move
        waits = records.migration_progress.get(move.id, MigrationProgress()).by_topic()
        listed = islice(sorted(states, key=lambda topic: topic not in waits), MAX_LISTED_TOPICS)
        topics = [TopicInMove(str(name), states[name], waits.get(name, [])) for name in listed]
        return replace(move, topics=topics, topic_count=len(states))

    async def _ask(self, other: RemoteCluster, move_id: str, *, counts_topics: bool) -> DescribedMove | TurnoutError:
        async def ask() -> DescribedMove:
            records, own = await self._surveyor.records(), None
            if isinstance(records, ClusterRecords):
                own = of_storage.of_switch(Survey(now_ms=clock.time_ms(), records=records), records)
            request = DescribeMove(move_id, own and replace(own, topics=[]), counts_topics)
            return await self._migrations.cluster_rpc.ask(other.admin_url, DESCRIBE_MOVE, request)

        answer = await self._answers.of((other.admin_url, move_id, counts_topics), ask).or_error(PEER_DEADLINE_S)
        return DescribedMove() if isinstance(answer, TurnoutError) and is_unknown_call(answer) else answer

    async def _describe_for_other_cluster(self, request: DescribeMove) -> DescribedMove:
        if isinstance(records := await self._surveyor.records(), TurnoutError):
            raise records
        survey = Survey(now_ms=clock.time_ms(), records=records)
        if request.id == STORAGE_MOVE:
            own = of_storage.of_switch(survey, records)
            return DescribedMove(own and replace(own, topics=[]))
        if not (migration := next((each for each in records.migrations if each.id == request.id), None)):
            return DescribedMove()
        if migration.phase is MigrationPhase.DRAIN:
            brokers = await self._surveyor.ask_brokers(records, _SHORT_DEADLINE_S)
            # This deadline is too short to call a broker silent.
            survey = Survey(now_ms=clock.time_ms(), records=records, brokers=[it for it in brokers if not it.fault])
        moved = await self._count_moved(migration, _SHORT_DEADLINE_S) if request.counts_topics else None
        copying = DescribedMove(request.storage_move if _wanted_from_target(migration) == STORAGE_MOVE else None)
        return DescribedMove(of_migrations.outgoing(migration, _facts(migration, survey, records, moved, copying)))

    async def _count_moved(self, migration: Migration, deadline_s: float) -> MoveProgress | None:
        if migration.phase not in (MigrationPhase.MOVE, MigrationPhase.CANCEL):
            return None
        states = Counter((await self._states_of(migration).or_last(deadline_s, rest=_REST) or {}).values())
        return share(states["moved"], states.total(), "topics")

    def _states_of(self, migration: Migration) -> Sampler[dict[TopicName, str]]:
        return self._topic_states.of((migration.id, migration.phase), partial(self._migrations.topic_states, migration))

    async def _arrivals(self, migration_id: str, scope: Scope) -> dict[TopicName, str]:
        words = {Placement.EXPECTED: "expected", Placement.HERE: "arrived", Placement.AWAY: "moved on"}
        found = await inventory.topics_in(self._cluster, scope)
        return {topic: words[it.placement] for topic, (it, _) in found.items() if it and it.migration == migration_id}


async def _nothing() -> None:
    return None


def _wanted_from_target(migration: Migration) -> str:
    """In other phases, the answer only shows that the target is there."""
    if migration.phase is MigrationPhase.ROLLBACK:
        return migration.rollback_id
    return STORAGE_MOVE if migration.phase is MigrationPhase.EVACUATE else ""


def _unpack(answer: DescribedMove | TurnoutError | None) -> tuple[MoveStatus | None, str | None]:
    return (None, str(answer)) if isinstance(answer, TurnoutError) else (answer.move if answer else None, None)


def _facts(
    migration: Migration,
    survey: Survey,
    records: ClusterRecords,
    moved: MoveProgress | None,
    answer: DescribedMove | TurnoutError | None,
) -> MigrationFacts:
    at_target, fault = _unpack(answer)
    return MigrationFacts(
        now_ms=survey.now_ms,
        progress=records.migration_progress.get(migration.id, MigrationProgress()),
        moved=moved,
        drains=[it.totals.drains[migration.id] for _, it in survey.reports if migration.id in it.totals.drains],
        silent_broker=next((each.info.ref.id for each in survey.brokers if each.fault), None),
        at_target=at_target,
        target_fault=fault,
    )
