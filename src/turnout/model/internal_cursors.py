"""The cursors that a broker keeps for itself, under Pulsar's names. They are no one's subscription."""

from typing import Final

from turnout.model.effective_clusters import REPLICATOR_PREFIX

COMPACTION: Final = "__compaction"
DEDUPLICATION: Final = "pulsar.dedup"
SOURCE_POSITIONS: Final = f"{REPLICATOR_PREFIX}@marks"
"""No cluster can have this name."""
ORPHAN_CHUNKS: Final = f"{REPLICATOR_PREFIX}@chunks"
"""Turnout's own, and never stored. It keeps a drained log that holds the first chunks of a message."""


COMPACTED_READ_LEDGER: Final = "turnout.owedLedger"
COMPACTED_READ_ENTRY: Final = "turnout.owedEntry"
"""Properties of a subscription's cursor: its place in the compacted ledger, before the start of the log."""
NEXT_DUE: Final = "turnout.nextDueMs"
"""A property of a cursor on a drained log, whose consumers have gone on: when its next delayed message is due."""


def is_brokers_own(cursor_name: str) -> bool:
    return cursor_name in (COMPACTION, DEDUPLICATION) or cursor_name.startswith(REPLICATOR_PREFIX)


def keeps_only_properties(cursor_name: str) -> bool:
    """Whether a cursor delivers no entry, and only marks the position up to which its properties are current."""
    return cursor_name in (DEDUPLICATION, SOURCE_POSITIONS)
