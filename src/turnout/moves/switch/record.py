"""The switch's durable record, and every transition that it can make.

A switch, an evacuation and a rollback are one run through the same phases. They differ in where they enter, and
in which ledgers BUILD takes. Each ends in the rollback window.
"""

from enum import StrEnum, auto
from typing import Final, Self

import msgspec

from turnout.model import records
from turnout.model.addresses import LedgerKind, LedgerReference


class Phase(StrEnum):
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


NEXT: Final = {
    Phase.IDLE: {Phase.SWITCH_TRIGGERED},
    Phase.SWITCH_TRIGGERED: {Phase.LIVE_DUAL_READ, Phase.ROLLBACK},
    Phase.ROLLBACK: {Phase.LIVE_DUAL_READ, Phase.ROLLBACK},
    Phase.LIVE_DUAL_READ: {Phase.BUILD, Phase.ROLLBACK},
    Phase.BUILD: {Phase.PROMOTE, Phase.ROLLBACK},
    Phase.PROMOTE: {Phase.ROLLBACK_WINDOW, Phase.ROLLBACK},
    Phase.ROLLBACK_WINDOW: {Phase.CLEANUP, Phase.BUILD, Phase.ROLLBACK, Phase.SWITCH_TRIGGERED},
    Phase.CLEANUP: {Phase.DONE, Phase.DONE_WITH_FAILURES},
    Phase.DONE: {Phase.SWITCH_TRIGGERED, Phase.BUILD},
    Phase.DONE_WITH_FAILURES: {Phase.SWITCH_TRIGGERED, Phase.BUILD},
}
AT_REST: Final = {Phase.IDLE, Phase.ROLLBACK_WINDOW, Phase.DONE, Phase.DONE_WITH_FAILURES}
MAX_LISTED_FAILURES: Final = 500


class Operation(StrEnum):
    SWITCH = "switch"
    EVACUATION = "evacuation"
    ROLLBACK = "rollback"


class FailedLedger(msgspec.Struct, frozen=True, rename="camel"):
    """It keeps its address, so nothing of it is deleted."""

    topic: str
    ledger_id: int
    kind: LedgerKind
    reason: str


class SwitchRecord(records.Versioned, frozen=True):
    phase: Phase = Phase.IDLE
    run: int = 0
    """Rises with each request that starts work."""
    operation: Operation | None = None
    source: str | None = None
    target: str | None = None
    """Always the active cluster."""
    previous: str | None = None
    """The cluster that was active before, until cleanup gives up the way back to it."""
    max_bytes_per_second: int | None = None
    window_ends_ms: int | None = None
    failed: tuple[FailedLedger, ...] = ()
    failed_count: int = 0

    def to(self, phase: Phase, **changes: object) -> Self:
        return msgspec.structs.replace(self, phase=phase, **changes)

    def restarted(self, phase: Phase, **changes: object) -> Self:
        return self.to(phase, run=self.run + 1, window_ends_ms=None, failed=(), failed_count=0, **changes)

    def copies(self, reference: LedgerReference) -> bool:
        """Whether BUILD takes a ledger. Schemas never age out, so they always go; data goes when asked for."""
        if not reference.sealed or reference.copies.live.cluster != self.source:
            return False
        came_from_target = any(copy.cluster == self.target for copy in reference.copies.retired)
        return (
            reference.kind is LedgerKind.SCHEMA
            or self.operation is Operation.EVACUATION
            or (self.operation is Operation.ROLLBACK and came_from_target)
        )
