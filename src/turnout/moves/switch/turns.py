"""The switch's driver, with the refusals that an operator's request can meet."""

from collections.abc import Sequence

from turnout.cluster import paths
from turnout.metadata.store import MetadataStore, Operation, VersionConflict
from turnout.model.errors import Conflict
from turnout.moves.driver import Driver, RecordState
from turnout.moves.switch.record import AT_REST, NEXT, SwitchPhase, SwitchRecord


class ConcurrentChange(Conflict):
    def __init__(self) -> None:
        super().__init__("the phase changed while this request was being checked. See status, and ask again")


class SwitchDriver(Driver[SwitchRecord]):
    def __init__(self, store: MetadataStore) -> None:
        super().__init__(store, paths.SWITCH, SwitchRecord(), NEXT)

    async def at_rest_for(self, phase: SwitchPhase, action: str) -> RecordState[SwitchRecord]:
        standing = await self.read()
        if standing.record.phase not in AT_REST:
            raise busy(action, standing.record)
        if not self.allows(standing, phase):
            raise Conflict(f"cannot {action}: there has been no switch")
        return standing

    async def request(
        self, standing: RecordState[SwitchRecord], to: SwitchRecord, also: Sequence[Operation] = ()
    ) -> None:
        try:
            await self.advance(standing, to, also)
        except VersionConflict:
            raise ConcurrentChange from None


def busy(action: str, record: SwitchRecord) -> Conflict:
    return Conflict(f"cannot {action}: the {record.activity} to {record.target!r} is in {record.phase}. Wait for it")
