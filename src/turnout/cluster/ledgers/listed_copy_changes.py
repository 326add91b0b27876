"""Changes to the copies that a record lists: one rule for a topic's ledgers and for a schema's. No I/O."""

from collections.abc import Mapping
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_rule import Copied, enqueue_deletion
from turnout.metadata.store import Check, Delete, Operation, Put
from turnout.model import json_records
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.names import TopicName

_MAX_REASON_CHARS: Final = 400


def copy_path(source: LedgerAddress) -> str:
    """Lists a copy from when its id is chosen until it is promoted or queued for deletion."""
    return f"{paths.COPIES}/{source}"


class Promotion(msgspec.Struct, frozen=True, omit_defaults=True):
    """Makes the copy at `target` the live one of the ledger whose live copy is at `source`."""

    source: LedgerAddress
    target: LedgerAddress
    copy_version: int | None
    """Of the record at `copy_path`, which vouches that the target was verified. A retired copy may have none."""
    offloaded_at_ms: int = 0
    """Not 0 if the target is in an archive."""


class ReadFailure(msgspec.Struct, frozen=True):
    copy: LedgerAddress
    readable: LedgerAddress | None
    """A retired copy that is to be read in its place."""
    reason: str


class FailedRead(json_records.TurnoutRecord, frozen=True):
    """Tells the leader and `status` of a copy that has failed a read, until its ledger has been repaired."""

    topic: str
    reason: str
    was_retried: bool = False
    """The leader has begun a repair, and begins another only when it is asked to."""


def failed_read_path(copy: LedgerAddress) -> str:
    return f"{paths.FAILED_READS}/{copy}"


class AddressChange(msgspec.Struct, frozen=True):
    """What to change in the copies of one record's ledgers. A ledger is named by the address of its live copy."""

    switch_version: int | None
    """The driver's record as it stood when this was decided. A call that arrives after it changed does nothing."""
    promotions: tuple[Promotion, ...] = ()
    enqueue_retired_of: frozenset[LedgerAddress] = msgspec.field(default=frozenset(), name="doom_retired_of")
    """Live copies that were just found readable, and so need no other."""
    failures: tuple[ReadFailure, ...] = ()

    def apply(
        self, topic: TopicName, listed: Mapping[int, LedgerCopies]
    ) -> tuple[dict[int, LedgerCopies], list[Operation]]:
        """Returns the new copies of the ledgers that change, and what to commit with them. It can be repeated."""
        promotions = {promotion.source: promotion for promotion in self.promotions}
        failures = {failure.copy: failure for failure in self.failures}
        changes: dict[int, LedgerCopies] = {}
        also: list[Operation] = [] if self.switch_version is None else [Check(paths.SWITCH, self.switch_version)]
        for key, copies in listed.items():
            if promotion := promotions.get(copies.live):
                changes[key] = copies.promote(promotion.target, promotion.offloaded_at_ms)
                also.append(Delete(copy_path(promotion.source), promotion.copy_version))
            elif not copies.retired:
                continue
            elif (failure := failures.get(copies.live)) and (after := copies.after_failure(failure.readable)) != copies:
                changes[key] = after
                if not copies.is_in_doubt:
                    told = FailedRead(str(topic), failure.reason[:_MAX_REASON_CHARS])
                    also.append(Put(failed_read_path(copies.live), json_records.encode(told)))
            elif copies.live in self.enqueue_retired_of and not copies.is_in_doubt:
                changes[key] = copies.only_live()
                also += enqueue_deletion(topic, copies.retired, Copied(copies))
        return changes, also
