"""How far a subscription has got, in terms that hold in every region. No I/O.

Regions store the same entries in different orders, but each source log's entries in that log's order. So "all before
my cursor" comes to one stretch of each source log, and any region can tell which of its own entries lie in them.
"""

from collections.abc import Mapping
from typing import Annotated, Final

import msgspec

from turnout.model.records import FORMAT
from turnout.protocol.frames import MalformedFrame
from turnout.replication.marks import SourceRange
from turnout.replication.origins import NOWHERE, Place

MARKER: Final = 1001
"""The marker type that carries a `PositionReport` between brokers. It is never stored."""

_Id = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class PositionReport(msgspec.Struct, frozen=True):
    subscription: str
    acked: dict[str, tuple[tuple[_Id, _Id], tuple[_Id, _Id]]]
    format: int = FORMAT

    @property
    def spans(self) -> dict[str, SourceRange]:
        return {log: SourceRange(*span) for log, span in self.acked.items()}


def decode(payload: bytes) -> PositionReport | None:
    """None for a report in a newer format, whose messages then come again after a failover."""
    try:
        if msgspec.json.decode(payload, type=dict).get("format") != FORMAT:
            return None
        return msgspec.json.decode(payload, type=PositionReport)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise MalformedFrame("it sent a subscription's position that cannot be read") from None


def is_beyond(spans: Mapping[str, SourceRange], known: Mapping[str, SourceRange]) -> bool:
    return any(span.last > known.get(log, SourceRange()).last for log, span in spans.items())


def merged(older: Mapping[str, SourceRange], newer: Mapping[str, SourceRange]) -> dict[str, SourceRange]:
    return {**older, **{log: span for log, span in newer.items() if span.last >= older.get(log, SourceRange()).last}}


def came_by_default(span: SourceRange, place: Place) -> bool:
    """Whether the reporter was sent an entry that names no cluster."""
    return NOWHERE < span.first <= place
