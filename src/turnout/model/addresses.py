"""Where a ledger is kept, and how that is stamped on the record that lists it (PIP-477)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final, Self

import msgspec
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from turnout.protocol.pb.stored_pb2 import Property

RESERVED_PREFIX: Final = "_pulsar."
"""Users can neither set nor erase a property that starts with this."""

_CLUSTER: Final = "_pulsar.bookieClusterName"
_STORED_ID: Final = "_pulsar.storedLedgerId"
_RETIRED: Final = "_pulsar.retiredCopies"

Properties = RepeatedCompositeFieldContainer[Property]


class Address(msgspec.Struct, frozen=True, order=True, rename="camel"):
    cluster: str
    stored_id: int

    @classmethod
    def parse(cls, text: str) -> Self:
        cluster, _, stored_id = text.rpartition(":")
        return cls(cluster, int(stored_id))

    def __str__(self) -> str:
        return f"{self.cluster}:{self.stored_id}"


class Copies(msgspec.Struct, frozen=True):
    """The copies of one ledger that its record lists."""

    live: Address
    retired: tuple[Address, ...] = ()
    """Kept for a rollback. They become doomed by leaving this list for the deletion queue, in one commit."""

    @classmethod
    def read(cls, ledger_id: int, properties: Properties, first_cluster: str) -> Self:
        """An unstamped ledger belongs to the first storage cluster, never to the active one."""
        stamp = {item.key: item.value for item in properties}
        live = Address(stamp.get(_CLUSTER, first_cluster), int(stamp.get(_STORED_ID, ledger_id)))
        return cls(live, tuple(Address.parse(text) for text in stamp.get(_RETIRED, "").split()))

    def stamp(self, ledger_id: int, properties: Properties) -> None:
        erase_stamp(properties)
        properties.add(key=_CLUSTER, value=self.live.cluster)
        if self.live.stored_id != ledger_id:
            properties.add(key=_STORED_ID, value=str(self.live.stored_id))
        if self.retired:
            properties.add(key=_RETIRED, value=" ".join(map(str, self.retired)))

    def promote(self, target: Address) -> "Copies":
        return Copies(target, (*(copy for copy in self.retired if copy != target), self.live))

    @property
    def all(self) -> tuple[Address, ...]:
        return (self.live, *self.retired)


def is_stamped(properties: Properties) -> bool:
    return any(item.key == _CLUSTER for item in properties)


def erase_stamp(properties: Properties) -> None:
    for item in list(properties):
        if item.key in (_CLUSTER, _STORED_ID, _RETIRED):
            properties.remove(item)


def user_properties(properties: Properties) -> Mapping[str, str]:
    return {item.key: item.value for item in properties if not item.key.startswith(RESERVED_PREFIX)}


class LedgerKind(StrEnum):
    DATA = "data"
    CURSOR = "cursor"
    SCHEMA = "schema"
    COMPACTED = "compacted"

    @property
    def never_ages_out(self) -> bool:
        return self in (LedgerKind.SCHEMA, LedgerKind.COMPACTED)


class LedgerReference(msgspec.Struct, frozen=True):
    """One mention of a ledger in metadata."""

    kind: LedgerKind
    topic: str
    ledger_id: int
    copies: Copies
    entries: int
    size_bytes: int
    sealed: bool
    is_gap: bool = False
    """Its end is unknown, since its cluster was left by force."""
    is_frozen: bool = False
    """Its topic was carried to another cluster, which may still read it, and alone may copy or delete it."""
