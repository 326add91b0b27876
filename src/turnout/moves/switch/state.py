"""The switch's durable record, every transition that it can make, and the driver that makes them.

A switch, an evacuation and a rollback are one run through the same phases. They differ in where they enter, and
in which ledgers BUILD takes. Each ends in the rollback window.
"""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Final, Self

import msgspec

from turnout.cluster import paths
from turnout.errors import Conflict
from turnout.metadata.store import MetadataStore, Operation, VersionConflict, Versioned
from turnout.model import records
from turnout.model.ledger_address import LedgerKind, LedgerReference
from turnout.moves.driver import Driver
from turnout.moves.switch.status import MAX_LISTED, MAX_REASON_CHARS


class SwitchPhase(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name

    IDLE = auto()
    SWITCH_TRIGGERED = auto()
    """New ledgers go to the target. Every live broker has yet to confirm that."""
    LIVE_DUAL_READ = auto()
    """Topics that were not loaded are being moved on to a new ledger."""
    BUILD = auto()
    PROMOTE = auto()
    ROLLBACK_WINDOW = auto()
    ROLLBACK = auto()
    """As SWITCH_TRIGGERED, towards the cluster that was left."""
    CLEANUP = auto()
    DONE = auto()
    DONE_WITH_FAILURES = auto()


UNFORCED: Final[dict[SwitchPhase, set[SwitchPhase]]] = {
    SwitchPhase.IDLE: {
        SwitchPhase.SWITCH_TRIGGERED,
        SwitchPhase.BUILD,
    },  # A carried topic brings ledgers on another cluster's storage.
    SwitchPhase.SWITCH_TRIGGERED: {SwitchPhase.LIVE_DUAL_READ, SwitchPhase.ROLLBACK},
    SwitchPhase.ROLLBACK: {SwitchPhase.LIVE_DUAL_READ, SwitchPhase.ROLLBACK},
    SwitchPhase.LIVE_DUAL_READ: {SwitchPhase.BUILD, SwitchPhase.ROLLBACK},
    SwitchPhase.BUILD: {SwitchPhase.PROMOTE, SwitchPhase.ROLLBACK},
    SwitchPhase.PROMOTE: {SwitchPhase.ROLLBACK_WINDOW, SwitchPhase.ROLLBACK},
    SwitchPhase.ROLLBACK_WINDOW: {
        SwitchPhase.CLEANUP,
        SwitchPhase.BUILD,
        SwitchPhase.ROLLBACK,
        SwitchPhase.SWITCH_TRIGGERED,
    },
    SwitchPhase.CLEANUP: {SwitchPhase.DONE, SwitchPhase.DONE_WITH_FAILURES},
    SwitchPhase.DONE: {SwitchPhase.SWITCH_TRIGGERED, SwitchPhase.BUILD},
    SwitchPhase.DONE_WITH_FAILURES: {
        SwitchPhase.SWITCH_TRIGGERED,
        SwitchPhase.BUILD,
        SwitchPhase.CLEANUP,
        SwitchPhase.DONE,
    },
}
NEXT: Final = {phase: after | {phase, SwitchPhase.SWITCH_TRIGGERED} for phase, after in UNFORCED.items()}
"""Storage can die in any phase, so a forced switch may follow any. A record may also change within its phase."""
AT_REST: Final = {SwitchPhase.IDLE, SwitchPhase.ROLLBACK_WINDOW, SwitchPhase.DONE, SwitchPhase.DONE_WITH_FAILURES}


class SwitchOperation(StrEnum):
    SWITCH = "switch"
    EVACUATION = "evacuation"
    ROLLBACK = "rollback"


class FailedLedger(msgspec.Struct, frozen=True, rename="camel"):
    """It keeps its address, so nothing of it is deleted."""

    topic: str
    ledger_id: int
    kind: LedgerKind
    reason: str

    @classmethod
    def of(cls, reference: LedgerReference, reason: str) -> Self:
        return cls(reference.topic, reference.ledger_id, reference.kind, reason[:MAX_REASON_CHARS])


def name_of(ledger: FailedLedger | LedgerReference) -> tuple[str, int, LedgerKind]:
    return ledger.topic, ledger.ledger_id, ledger.kind


class SwitchRecord(records.TurnoutRecord, frozen=True):
    phase: SwitchPhase = SwitchPhase.IDLE
    run: int = 0
    """Rises with each request that starts work."""
    operation: SwitchOperation | None = None
    source: str | None = None
    target: str | None = None
    """Always the active cluster."""
    previous: str | None = None
    """The cluster that was active before, until cleanup gives up the way back to it."""
    replaced: frozenset[str] = frozenset()
    """The clusters that have been active or evacuated since the last cleanup."""
    forced: bool = False
    cancelled: bool = False
    """The evacuation copies no more. What it has verified is still promoted."""
    drops_copies: bool = False
    """It was cancelled in PROMOTE, and promotes no more either."""
    repairs_only: bool = False
    """The evacuation takes only ledgers of which a copy has failed a read. Its source may be the active cluster."""
    max_bytes_per_second: int | None = None
    window_ends_ms: int | None = None
    failed: tuple[FailedLedger, ...] = ()
    failed_count: int = 0

    def to(self, phase: SwitchPhase, **changes: object) -> Self:
        return msgspec.structs.replace(self, phase=phase, **changes)

    def restarted(self, phase: SwitchPhase, **changes: object) -> Self:
        fresh = {"run": self.run + 1, "window_ends_ms": None, "cancelled": False, "drops_copies": False}
        return self.to(phase, **(fresh | {"repairs_only": False} | changes)).with_failures([])

    def with_failures(self, failed: Sequence[FailedLedger]) -> Self:
        return self.to(self.phase, failed=tuple(failed[:MAX_LISTED]), failed_count=len(failed))

    @property
    def activity(self) -> str | None:
        """As `status` calls it."""
        return "repair" if self.repairs_only else self.operation

    def can_revive(self, reference: LedgerReference) -> bool:
        return any(copy.cluster == self.target for copy in reference.copies.retired)

    def copies(self, reference: LedgerReference) -> bool:
        """Whether BUILD takes a ledger. Schemas never age out, so they always go; data goes when asked for."""
        if not reference.sealed or reference.copies.live.cluster != self.source:
            return False
        if self.repairs_only:
            return reference.copies.needs_repair(self.target or "")
        return (
            reference.kind.never_ages_out
            or self.operation is SwitchOperation.EVACUATION
            or ((self.operation is SwitchOperation.ROLLBACK or self.forced) and self.can_revive(reference))
        )


class ConcurrentChange(Conflict):
    def __init__(self) -> None:
        super().__init__("the phase changed while this request was being checked. See status, and ask again")


class SwitchDriver(Driver[SwitchRecord]):
    def __init__(self, store: MetadataStore) -> None:
        super().__init__(store, paths.SWITCH, SwitchRecord(), NEXT)

    async def at_rest_for(self, phase: SwitchPhase, action: str) -> Versioned[SwitchRecord]:
        current = await self.read()
        if current.value.phase not in AT_REST:
            raise busy(action, current.value)
        if not self.allows(current, phase):
            raise Conflict(f"cannot {action}: there has been no switch")
        return current

    async def request(self, current: Versioned[SwitchRecord], to: SwitchRecord, also: Sequence[Operation] = ()) -> None:
        try:
            await self.advance(current, to, also)
        except VersionConflict:
            raise ConcurrentChange from None


def busy(action: str, record: SwitchRecord) -> Conflict:
    return Conflict(f"cannot {action}: the {record.activity} to {record.target!r} is in {record.phase}. Wait for it")
