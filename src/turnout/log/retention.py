"""Which ledgers a log may drop. No I/O."""

from collections.abc import Sequence

from turnout.log.offset_index import Ledger
from turnout.model.policy_table import Retention


def droppable(ledgers: Sequence[Ledger], needed_from: int, retention: Retention, now_ms: int) -> int:
    """Counts the ledgers at the front that every cursor has passed and that retention does not keep."""
    if not ledgers or ledgers[0].end > needed_from:
        return 0
    left_bytes = sum(ledger.size_bytes for ledger in ledgers)
    for count, ledger in enumerate(ledgers[:-1]):
        left_bytes -= ledger.size_bytes
        too_old = retention.minutes == 0 or 0 < retention.minutes * 60_000 <= now_ms - ledger.sealed_at_ms
        too_much = 0 <= retention.megabytes << 20 <= left_bytes
        if ledger.end > needed_from or ledger.is_gap or not (too_old or too_much):
            return count
    return len(ledgers) - 1
