"""A cursor's place before the start of its log, where only the compacted ledger has entries. No I/O.

Acks go by offsets, which trimmed entries do not have. So this one position is kept beside them, and saved with them.
"""

from typing import Final

from turnout.log.cursor import Cursor
from turnout.model import own_cursors
from turnout.protocol.positions import Position

_LEDGER: Final = own_cursors.OWED_LEDGER
_ENTRY: Final = own_cursors.OWED_ENTRY


def compacted_read_position(cursor: Cursor) -> Position | None:
    """The first position from which compacted entries are still due to it."""
    return Position(cursor.numbers[_LEDGER], cursor.numbers[_ENTRY]) if _LEDGER in cursor.numbers else None


def set_compacted_read_position(cursor: Cursor, position: Position | None) -> None:
    if position != compacted_read_position(cursor):
        others = {key: number for key, number in cursor.numbers.items() if key not in (_LEDGER, _ENTRY)}
        cursor.numbers = others | ({_LEDGER: position.ledger, _ENTRY: position.entry} if position else {})
        cursor.changed()
