"""The questions that the admin API puts, each answered for the whole cluster by whichever broker is asked."""

import asyncio
from collections import Counter
from collections.abc import Collection, Set
from typing import NamedTuple

from turnout.broker.broker import Broker
from turnout.errors import MetadataError, NotFound, TurnoutError
from turnout.health import broker_findings, storage_findings
from turnout.health.findings import HealthFinding, listed_for
from turnout.health.inspector import BrokerInspector, WatchedConnection
from turnout.health.moves.board import MoveBoard
from turnout.health.moves.status import MoveStatus
from turnout.health.records import ClusterRecords
from turnout.health.sampler import Sampler
from turnout.health.survey import Survey, Surveyor
from turnout.moves.service import MoveServices
from turnout.runtime.tasks import Tasks
from turnout.takeover.service import TakeoverService


class ClusterOverview(NamedTuple):
    survey: Survey
    records: ClusterRecords
    moves: list[MoveStatus]


class HealthService:
    """Every broker has one. `findings` always answers, and the others raise while the metadata store is away."""

    def __init__(
        self,
        broker: Broker,
        moves: MoveServices,
        takeover: TakeoverService,
        connections: Collection[WatchedConnection],
    ) -> None:
        self._broker = broker
        self._tasks = Tasks()
        self.inspector = BrokerInspector(broker, moves, self._tasks, connections)
        self.surveyor = Surveyor(broker, moves, self._tasks)
        self.bundles = Sampler(self._tasks, self._count_bundles)
        """How many each broker owns."""
        self._board = MoveBoard(broker, moves, takeover, self.surveyor, self._tasks)

    async def close(self) -> None:
        await self._tasks.stop()

    async def findings(self, tenants: Set[str] | None) -> list[HealthFinding]:
        """Those that an admin of these tenants may see. None stands for a superuser."""
        records, found = await self.surveyor.records(), list[HealthFinding]()
        if isinstance(records, TurnoutError):
            survey = await self.surveyor.survey(records)
        else:
            survey, _, moves = await self._overview(records, is_for_findings=True)
            max_age_ms = int(self._broker.cluster.settings.backup_max_age_hours * 3_600_000)
            me = self._broker.membership.me
            found += storage_findings.of_backups(
                records.backups, survey.now_ms, max_age_ms, me.web_url_tls or me.web_url
            )
            found += filter(None, (each.finding() for each in moves))
        found += [*broker_findings.of_brokers(survey), *storage_findings.of_storage(survey)]
        omitted = Counter[tuple[str, str]]()
        for _, report in survey.reports:
            found += report.totals.findings
            omitted.update({(kind, tenant): count for kind, tenant, count in report.totals.omitted})
        return listed_for(tenants, found, omitted)

    async def records(self) -> ClusterRecords:
        if isinstance(records := await self.surveyor.records(), TurnoutError):
            raise MetadataError(f"the metadata store cannot be read: {records}. See `turnout admin health`")
        return records

    async def overview(self, *, with_census: bool = False) -> ClusterOverview:
        return await self._overview(await self.records(), is_for_findings=False, with_census=with_census)

    async def move(self, move_id: str, tenants: Set[str] | None) -> MoveStatus:
        _, records, moves = await self.overview()
        move = next((each for each in moves if each.id == move_id and each.seen_by(tenants)), None)
        if not move or not (seen := (await self._board.with_topics(move, records)).seen_by(tenants)):
            raise NotFound(f"there is no move {move_id[:80]!r}. GET /admin/v2/overview/moves lists them")
        return seen

    async def _overview(
        self, records: ClusterRecords, *, is_for_findings: bool, with_census: bool = False
    ) -> ClusterOverview:
        survey, fetched = await asyncio.gather(
            self.surveyor.survey(records, with_census=with_census),
            self._board.fetch(records, is_for_findings=is_for_findings),
        )
        return ClusterOverview(survey, records, self._board.describe(survey, records, fetched))

    async def _count_bundles(self) -> Counter[str]:
        live = {each.ref for each in await self._broker.membership.live()}
        owners = (each.value.owner for each in await self._broker.ownership.ownerships())
        return Counter(owner.id for owner in owners if owner and owner in live)
