"""The one rule for deletion: a ledger may go for five reasons, and each needs its evidence. No I/O.

A move has no reason of its own. Cancel, force, rollback and carry keep whatever they cannot show to be one of these.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from turnout.cluster import paths
from turnout.errors import TurnoutError
from turnout.metadata.store import Put
from turnout.model import json_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.plurals import counted
from turnout.protocol.names import TopicName


class DeletionReason(StrEnum):
    CONSUMED = "consumed"
    SUPERSEDED = "superseded"
    COPIED = "copied"
    UNUSED = "unused"
    DISCARDED = "discarded"


class UnprovenDeletion(TurnoutError):
    """A deletion was asked for whose evidence does not hold. The commit that would have unlisted it is not made."""


class Evidence(ABC):
    """Why a ledger may be deleted. Its text is stored in the queue, and logged with the deletion."""

    reason: ClassVar[DeletionReason]

    @abstractmethod
    def __str__(self) -> str: ...

    def objection(self, copy: LedgerAddress) -> str | None:
        """Why it does not allow this copy to be deleted."""
        return None


@dataclass(frozen=True)
class Consumed(Evidence):
    """Every cursor and replicator is past the ledger, and retention does not keep it. TTL and quotas move cursors."""

    reason = DeletionReason.CONSUMED
    ends_at: int | None
    """The offset after its last entry. None if that is unknown."""
    needed_from: int
    """The lowest offset that a cursor has not saved as acked."""

    def __str__(self) -> str:
        return "every cursor is past it, and retention does not keep it"

    def objection(self, copy: LedgerAddress) -> str | None:
        if self.ends_at is None:
            return "its end is unknown"
        return "a cursor still needs it" if self.ends_at > self.needed_from else None


@dataclass(frozen=True)
class Superseded(Evidence):
    """The same commit lists a newer cursor snapshot, or compacted ledger, that covers all that this one held."""

    reason = DeletionReason.SUPERSEDED
    by: LedgerAddress | None
    """None for a snapshot in the cursor's own record."""

    def __str__(self) -> str:
        return f"{f'ledger {self.by}' if self.by else 'the cursor record'} covers all that it held"

    def objection(self, copy: LedgerAddress) -> str | None:
        return "it is its own successor" if copy == self.by else None


@dataclass(frozen=True)
class Copied(Evidence):
    """Another copy stays listed as the live one. It was verified whole before it became that."""

    reason = DeletionReason.COPIED
    listed: LedgerCopies

    def __str__(self) -> str:
        return f"{self.listed.live} is a verified copy, and has not failed a read"

    def objection(self, copy: LedgerAddress) -> str | None:
        if copy not in self.listed.retired:
            return "it is not a retired copy"
        return f"{self.listed.live} has failed a read" if self.listed.is_in_doubt else None


@dataclass(frozen=True)
class Unused(Evidence):
    """No client was ever given an entry of it."""

    reason = DeletionReason.UNUSED
    what: str
    confirmed_entries: int | None = 0
    """None if it was a topic's ledger whose end is unknown, which is not the same as empty."""

    def __str__(self) -> str:
        return f"it is {self.what}"

    def objection(self, copy: LedgerAddress) -> str | None:
        if self.confirmed_entries is None:
            return "its end is unknown"
        return f"it has {counted(self.confirmed_entries, 'entry')}" if self.confirmed_entries else None


@dataclass(frozen=True)
class Discarded(Evidence):
    """Someone gave a command whose stated purpose is to discard it."""

    reason = DeletionReason.DISCARDED
    command: str

    def __str__(self) -> str:
        return self.command


class QueuedDeletion(json_records.TurnoutRecord, frozen=True):
    """The first release wrote none of these fields."""

    reason: DeletionReason | None = None
    evidence: str = ""
    topic: str | None = None
    """Whose ledger it is taken for. Storage must agree."""


def enqueue_deletion(topic: TopicName | None, copies: Iterable[LedgerAddress], evidence: Evidence) -> list[Put]:
    """The only way into the deletion queue. The writes belong in the very commit that unlists the copies."""
    queued, writes = QueuedDeletion(evidence.reason, str(evidence), str(topic) if topic else None), []
    for copy in copies:
        if objection := evidence.objection(copy):
            raise UnprovenDeletion(f"will not delete ledger {copy} of {topic} as {evidence.reason}: {objection}")
        writes.append(Put(queue_path(copy), json_records.encode(queued), is_likely_new=True))
    return writes


def queue_path(copy: LedgerAddress) -> str:
    return f"{paths.DELETION_QUEUE}/{copy}"
