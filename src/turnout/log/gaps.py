"""A gap: a ledger that was open on a storage cluster when that was left by force, with no owner to say where it ends.

The list marks it, and goes on with the next ledger. In memory it is one entry that can be neither read nor acked, so
every cursor waits there. Once its end is known, or an operator gives it up, the topic is loaded afresh. No I/O.
"""

from typing import Final

from turnout.protocol.pb import stored_pb2 as stored

_MARK: Final = "_pulsar.endUnknown"


def is_gap(item: stored.LedgerList.Ledger) -> bool:
    return any(each.key == _MARK for each in item.properties)


def open_gap(item: stored.LedgerList.Ledger) -> None:
    item.entries = item.size = 0
    if not is_gap(item):
        item.properties.add(key=_MARK, value="true")


def close_gap(item: stored.LedgerList.Ledger, entries: int, size_bytes: int) -> None:
    item.entries, item.size = entries, size_bytes
    for each in [each for each in item.properties if each.key == _MARK]:
        item.properties.remove(each)
