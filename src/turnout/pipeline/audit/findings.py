"""What an audit says. These are also the shapes of its JSON."""

from typing import Final, Literal

import msgspec

Kind = Literal["missing", "extra", "changed", "outOfOrder", "cursor", "schema", "topic", "unreadable"]
Relation = Literal["copy", "replica", "drain", "fingerprint"]
CONTINUING: Final = ("drain", "fingerprint")
"""Where the target is the same topic at a later time, and so may hold more."""
LISTED: Final = 200
"""Differences of one kind that are named for each topic. All are counted."""


class Difference(msgspec.Struct, rename="camel", omit_defaults=True):
    kind: Kind
    topic: str
    detail: str
    producer: str | None = None
    sequence_id: int | None = None
    source_id: str | None = None
    target_id: str | None = None
    subscription: str | None = None


class TopicResult(msgspec.Struct, rename="camel"):
    topic: str
    relation: Relation = "copy"
    matched_by: Literal["id", "sequence"] = "sequence"
    source_messages: int = 0
    target_messages: int = 0
    matched: int = 0
    trimmed: int = 0
    """Held by one side, and older than what the other has trimmed."""
    newer: int = 0
    """Published after the move or the fingerprint."""
    not_due: int = 0
    """Published during the audit, or not meant for the other region."""
    counts: dict[Kind, int] = {}
    differences: list[Difference] = []
    notes: list[str] = []

    def add(self, difference: Difference, count: int = 1) -> None:
        self.counts[difference.kind] = self.counts.get(difference.kind, 0) + count
        self.differences.append(difference)

    def room_for(self, kind: Kind) -> int:
        return max(0, LISTED - self.counts.get(kind, 0))


class AuditReport(msgspec.Struct, rename="camel", kw_only=True):
    format: int = 1
    passed: bool
    source: str
    target: str | None
    """None for a run that saved a fingerprint."""
    scope: str | None
    started_at: str
    seconds: float
    counts: dict[Kind, int]
    topics: list[TopicResult]
