"""What an audit says. These are also the shapes of its JSON."""

from collections.abc import Sequence
from typing import Final, Literal

import msgspec

Kind = Literal["missing", "extra", "changed", "outOfOrder", "cursor", "schema", "topic", "unreadable", "unverified"]
Field = Literal[
    "value", "key", "orderingKey", "properties", "eventTime", "deliveryTime", "schema", "encryption",
    "publishTime", "producer", "sequenceId", "id",
]  # fmt: skip
Relation = Literal["copy", "replica", "drain", "fingerprint"]
CONTINUING: Final = ("drain", "fingerprint")
"""Where the target is the same topic at a later time, and so may hold more."""
LISTED: Final = 200
"""Differences of one kind that are named for each topic. All are counted."""


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def field_words(fields: Sequence[Field]) -> str:
    return joined(["".join(f" {each.lower()}" if each.isupper() else each for each in field) for field in fields])


class Difference(msgspec.Struct, rename="camel", omit_defaults=True):
    kind: Kind
    topic: str
    detail: str
    producer: str | None = None
    sequence_id: int | None = None
    source_id: str | None = None
    target_id: str | None = None
    subscription: str | None = None
    key: str | None = None
    """Of a difference between compacted views, if a live side has the key."""
    fields: list[Field] = []
    """Those that are known to have changed."""


class TopicResult(msgspec.Struct, rename="camel"):
    topic: str
    relation: Relation = "copy"
    matched_by: Literal["id", "sequence"] = "sequence"
    source_messages: int = 0
    target_messages: int = 0
    matched: int = 0
    trimmed: int = 0
    """Held by one side, and older than what the other has trimmed. No subscription of the source is owed them."""
    consumed_or_expired: int = 0
    """Owed to a subscription in a fingerprint, and since then passed by it and trimmed."""
    newer: int = 0
    """Published after the move or the fingerprint."""
    not_due: int = 0
    """Published during the audit, or not meant for the other region."""
    source_compacted: int = 0
    """Messages in the compacted ledger."""
    target_compacted: int = 0
    matched_keys: int = 0
    """Keys that have the same last message in both compacted views."""
    counts: dict[Kind, int] = {}
    differences: list[Difference] = []
    unverified: list[Difference] = []
    """What may or may not be a loss. A strict audit has these among its differences instead."""
    notes: list[str] = []

    def add(self, difference: Difference, count: int = 1) -> None:
        self.count(difference.kind, count)
        self.differences.append(difference)

    def count(self, kind: Kind, count: int) -> None:
        if count:
            self.counts[kind] = self.counts.get(kind, 0) + count

    def add_unverified(self, detail: str, subscription: str | None = None) -> None:
        self.unverified.append(Difference("unverified", self.topic, detail, subscription=subscription))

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
    unverified: int = 0
    """How many things the topics list as that."""
    topics: list[TopicResult]
