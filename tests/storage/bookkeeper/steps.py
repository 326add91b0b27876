"""What tests of the bookie client look at, and the faults that a relay deals to it."""

import struct

from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.ledger_manager import ledger_path
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata


async def metadata_of(storage, ledger_id):
    return LedgerMetadata.decode(ledger_id, (await storage.metadata.get(ledger_path(ledger_id))).value)


async def ensemble_of(storage, ledger_id):
    return (await metadata_of(storage, ledger_id)).segments[-1].bookies


def operation(frame):
    return frame[1]


def lose(frame):
    return None


def with_status(status, only=None):
    """Makes replies say `status`, and hold no entry."""

    def change(reply):
        if only not in (None, operation(reply)):
            return reply
        return reply[:4] + struct.pack(">i", status) + reply[8 : 32 if operation(reply) == protocol.BATCH_READ else 24]

    return change


def flip_a_bit(reply):
    """Of the last entry in a reply to a read."""
    return reply[:-1] + bytes([reply[-1] ^ 1]) if len(reply) > 32 else reply
