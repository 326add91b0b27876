"""Where a replicated entry was first stored, as written in its header. No I/O."""

import re
from typing import Final

from turnout.protocol.pb.wire_pb2 import EntryHeader

SourcePosition = tuple[int, int]
"""A ledger and an entry."""
NOWHERE: Final[SourcePosition] = (-1, -1)

PULSAR_POSITION: Final = "__MSG_PROP_REPL_SOURCE_POSITION"
"""The property in which Apache Pulsar sends the position."""
_PULSAR_LOG: Final = "cluster:"
"""Its logs have no identity, so its cluster's name stands in, after this."""
_POSITION: Final = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")


def origin_of(header: EntryHeader) -> tuple[str, SourcePosition] | None:
    """The source log's identity and the position there. None for a local entry, or one that does not say."""
    if log := header.origin_log:
        return str(log), (header.origin_ledger, header.origin_entry)
    if header.replicated_from:
        for pair in reversed(header.properties):
            if pair.key == PULSAR_POSITION and (found := _POSITION.fullmatch(str(pair.value))):
                return f"{_PULSAR_LOG}{header.replicated_from}", (int(found[1]), int(found[2]))
    return None


def set_pulsar_position(header: EntryHeader, ledger: int, entry: int) -> None:
    # An application that publishes what it has consumed may have copied the property, and Pulsar takes the first.
    for stale in [pair for pair in header.properties if pair.key == PULSAR_POSITION]:
        header.properties.remove(stale)
    header.properties.add(key=PULSAR_POSITION, value=f"{ledger}:{entry}")
