"""What one run of BUILD and PROMOTE is to do. A switch, an evacuation and an offload each make such a plan."""

from collections.abc import Callable
from typing import NamedTuple, Self

from turnout.metadata.store import Check, Versioned
from turnout.model.ledger_address import LedgerReference
from turnout.moves.switch.state import SwitchRecord


class CopyPlan(NamedTuple):
    source: str
    target: str
    takes: Callable[[LedgerReference], bool]
    """True only of sealed ledgers whose live copy is on the source."""
    guard: Check
    """That the switch's record is unchanged. It goes into every commit, so a run that was overtaken changes nothing."""
    max_bytes_per_second: int | None = None
    is_offload: bool = False

    @classmethod
    def of(cls, current: Versioned[SwitchRecord]) -> Self:
        record = current.value
        return cls(
            record.source or "", record.target or "", record.copies, current.unchanged, record.max_bytes_per_second
        )
