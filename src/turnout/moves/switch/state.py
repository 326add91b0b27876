"""The switch's durable record, every transition that it can make, and the driver that makes them.

A switch, an evacuation and a rollback are one run through the same phases. They differ in where they enter, and
in which ledgers BUILD takes. Each ends in the rollback window.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Final, Self

import msgspec

from turnout.cluster import paths
from turnout.errors import Conflict
from turnout.metadata.store import MetadataStore, Operation, VersionConflict, Versioned
from turnout.model import json_records
from turnout.model.ledger_address import LedgerKind, LedgerReference
from turnout.moves.driver import Driver
from turnout.moves.switch.status import MAX_LISTED, MAX_REASON_CHARS


class SwitchPhase(StrEnum):
    """How far the present run has come. The leader has a step for each phase that has work or a wait to do."""

    IDLE = "IDLE"
    SWITCH_TRIGGERED = "SWITCH_TRIGGERED"
    """New ledgers go to the target. Every live broker has yet to confirm that."""
    LIVE_DUAL_READ = "LIVE_DUAL_READ"
    """Topics that were not loaded are being moved on to a new ledger."""
    BUILD = "BUILD"
    """Spark copies sealed ledgers to the target, and reads each copy back."""
    PROMOTE = "PROMOTE"
    """Each verified copy becomes its ledger's live one. The former is kept as a retired copy."""
    ROLLBACK_WINDOW = "ROLLBACK_WINDOW"
    """The retired copies are kept until the window ends, or an operator asks for cleanup."""
    ROLLBACK = "ROLLBACK"
    """As SWITCH_TRIGGERED, towards the cluster that was active before."""
    CLEANUP = "CLEANUP"
    """The retired copies are queued for deletion."""
    DONE = "DONE"
    DONE_WITH_FAILURES = "DONE_WITH_FAILURES"


_Phase = SwitchPhase
AT_REST: Final = {_Phase.IDLE, _Phase.ROLLBACK_WINDOW, _Phase.DONE, _Phase.DONE_WITH_FAILURES}
COPYING: Final = {_Phase.BUILD, _Phase.PROMOTE}
"""Spark runs in these."""

_NEW_RUN: Final = {_Phase.SWITCH_TRIGGERED, _Phase.BUILD}
"""Where a switch and an evacuation enter."""
UNFORCED: Final[dict[SwitchPhase, set[SwitchPhase]]] = {
    _Phase.IDLE: _NEW_RUN,  # Even before any switch, a carried topic brings ledgers that are to be evacuated.
    _Phase.SWITCH_TRIGGERED: {_Phase.LIVE_DUAL_READ, _Phase.ROLLBACK},
    _Phase.ROLLBACK: {_Phase.LIVE_DUAL_READ, _Phase.ROLLBACK},
    _Phase.LIVE_DUAL_READ: {_Phase.BUILD, _Phase.ROLLBACK},
    _Phase.BUILD: {_Phase.PROMOTE, _Phase.ROLLBACK},
    _Phase.PROMOTE: {_Phase.ROLLBACK_WINDOW, _Phase.ROLLBACK},
    _Phase.ROLLBACK_WINDOW: {_Phase.CLEANUP, _Phase.ROLLBACK, *_NEW_RUN},
    _Phase.CLEANUP: {_Phase.DONE, _Phase.DONE_WITH_FAILURES},
    _Phase.DONE: _NEW_RUN,
    _Phase.DONE_WITH_FAILURES: {_Phase.CLEANUP, _Phase.DONE, *_NEW_RUN},
}
NEXT: Final = {phase: after | {phase, _Phase.SWITCH_TRIGGERED} for phase, after in UNFORCED.items()}
"""Storage can die in any phase, so a forced switch may follow any. A record may also change within its phase."""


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


class SwitchRecord(json_records.TurnoutRecord, frozen=True):
    """The cluster's one record of the present run, or of the last. `failed` lists the first `MAX_LISTED` failures."""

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
    lags_ended_ms: int = 0
    """When `cleanup --force` was last given. Ledgers that were offloaded by then do not wait out their deletion lag."""

    def to(self, phase: SwitchPhase, **changes: object) -> Self:
        return msgspec.structs.replace(self, phase=phase, **changes)

    def restarted(self, phase: SwitchPhase, **changes: object) -> Self:
        fresh = {"run": self.run + 1, "window_ends_ms": None, "cancelled": False, "drops_copies": False}
        return self.to(phase, **(fresh | {"repairs_only": False} | changes)).with_failures([])

    def evacuating(self, source: str, active: str, **changes: object) -> Self:
        """A new run, which copies ledgers from the source to the active cluster."""
        changes |= {"source": source, "target": active, "replaced": self.replaced | {source}}
        return self.restarted(SwitchPhase.BUILD, operation=SwitchOperation.EVACUATION, **changes)

    def with_failures(self, failed: Sequence[FailedLedger]) -> Self:
        return self.to(self.phase, failed=tuple(failed[:MAX_LISTED]), failed_count=len(failed))

    @property
    def activity(self) -> str | None:
        """As `status` calls it."""
        return "repair" if self.repairs_only else self.operation

    def copies(self, reference: LedgerReference) -> bool:
        """Whether BUILD takes a ledger. Schemas never age out, so they always go; data goes when asked for."""
        if not reference.sealed or reference.copies.live.cluster != self.source:
            return False
        if self.repairs_only:
            return reference.copies.needs_repair(self.target or "")
        may_revive = self.operation is SwitchOperation.ROLLBACK or self.forced
        return (
            reference.kind.never_ages_out
            or self.operation is SwitchOperation.EVACUATION
            or (may_revive and reference.copies.has_retired_on(self.target or ""))
        )


class ConcurrentChange(Conflict):
    """A request lost its compare-and-set to the leader or to another request, and has not changed the phase."""

    def __init__(self) -> None:
        super().__init__(
            "the phase changed while this request was being checked. Check `turnout admin bookie-clusters status`, "
            "and try again"
        )


class SwitchDriver(Driver[SwitchRecord]):
    """The driver of the switch's record, with refusals that are worded for an operator."""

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
    return Conflict(
        f"cannot {action}: the {record.activity} to {record.target!r} is in {record.phase}. Wait for it with `turnout "
        "admin bookie-clusters status --watch`"
    )
