"""Where a ledger is kept, and how that is stamped on the record that lists it (PIP-477)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final, Self

import msgspec
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from turnout.protocol.pb.stored_pb2 import Property

RESERVED_PREFIX: Final = "_pulsar."
"""Users can neither set nor erase a property that starts with this."""

COPY_MARKER: Final = "turnout/copy-of"
"""In a copy's own metadata. It tells our half-made copy from a stranger's ledger with the same id."""

_CLUSTER: Final = "_pulsar.bookieClusterName"
_STORED_ID: Final = "_pulsar.storedLedgerId"
_RETIRED: Final = "_pulsar.retiredCopies"
_FAILED: Final = "_pulsar.failedCopies"
_OFFLOADED_AT: Final = "_pulsar.offloadedAtMs"

Properties = RepeatedCompositeFieldContainer[Property]


class LedgerAddress(msgspec.Struct, frozen=True, order=True, rename="camel"):
    """One copy of a ledger: the storage cluster that has it, and its id there.

    That id can differ from the ledger's id in message ids, which stays the same wherever the ledger is copied to.
    """

    cluster: str
    stored_id: int

    @classmethod
    def parse(cls, text: str) -> Self:
        cluster, _, stored_id = text.rpartition(":")
        return cls(cluster, int(stored_id))

    def __str__(self) -> str:
        return f"{self.cluster}:{self.stored_id}"


class LedgerCopies(msgspec.Struct, frozen=True):
    """The copies of one ledger that its record lists. Reads go to the `live` one.

    They are stored as a stamp: a few reserved properties beside the ledger's id in that record. A value never changes,
    so `promote` and `after_failure` return a new one, for the caller to stamp and commit.
    """

    live: LedgerAddress
    retired: tuple[LedgerAddress, ...] = ()
    """Kept for a rollback. One commit takes a copy off this list and puts it in the deletion queue."""
    failed: tuple[LedgerAddress, ...] = ()
    """Those of them that have failed a read since they were last verified."""
    offloaded_at_ms: int = 0
    """When an offload made the live copy that. 0 if none did. The deletion lag counts from here."""

    @classmethod
    def read(cls, ledger_id: int, properties: Properties, first_cluster: str) -> Self:
        """An unstamped ledger belongs to the first storage cluster, never to the active one."""
        stamp = {item.key: item.value for item in properties}
        live = LedgerAddress(stamp.get(_CLUSTER, first_cluster), int(stamp.get(_STORED_ID, ledger_id)))
        retired, failed = (tuple(map(LedgerAddress.parse, stamp.get(key, "").split())) for key in (_RETIRED, _FAILED))
        failed = tuple(copy for copy in failed if copy == live or copy in retired)
        return cls(live, retired, failed, int(stamp.get(_OFFLOADED_AT, 0)))

    def stamp(self, ledger_id: int, properties: Properties) -> None:
        erase_stamp(properties)
        properties.add(key=_CLUSTER, value=self.live.cluster)
        if self.live.stored_id != ledger_id:
            properties.add(key=_STORED_ID, value=str(self.live.stored_id))
        if self.retired:
            properties.add(key=_RETIRED, value=" ".join(map(str, self.retired)))
        if self.failed:
            properties.add(key=_FAILED, value=" ".join(map(str, self.failed)))
        if self.offloaded_at_ms:
            properties.add(key=_OFFLOADED_AT, value=str(self.offloaded_at_ms))

    def promote(self, target: LedgerAddress, offloaded_at_ms: int = 0) -> "LedgerCopies":
        """The target has just been verified."""
        retired = (*_without(self.retired, target), self.live)
        return LedgerCopies(target, retired, _without(self.failed, target), offloaded_at_ms)

    def has_retired_on(self, cluster: str) -> bool:
        """Such a copy can be made the live one again, with no copying."""
        return any(copy.cluster == cluster for copy in self.retired)

    def only_live(self, address: LedgerAddress | None = None) -> "LedgerCopies":
        """Without the retired copies. With `address`, as a cluster lists it that has another name for its storage."""
        return LedgerCopies(address or self.live, offloaded_at_ms=self.offloaded_at_ms)

    def after_failure(self, readable: LedgerAddress | None) -> "LedgerCopies":
        """The live copy has failed a read. A retired one that gave the entries takes its place."""
        failed = (*_without(self.failed, self.live), self.live)
        if readable is None or readable not in self.retired:
            return LedgerCopies(self.live, self.retired, failed, self.offloaded_at_ms)
        return LedgerCopies(readable, (*_without(self.retired, readable), self.live), failed)

    @property
    def is_in_doubt(self) -> bool:
        """No other copy may be deleted then."""
        return self.live in self.failed

    def needs_repair(self, active_cluster: str) -> bool:
        is_where_it_belongs = self.live.cluster == active_cluster or bool(self.offloaded_at_ms)
        return self.is_in_doubt or (bool(self.failed) and not is_where_it_belongs)

    def awaits_lag(self, active_cluster: str) -> bool:
        """Whether it is offloaded, and its retired copies are kept only by the deletion lag, and by no switch."""
        is_local = (copy.cluster in (active_cluster, self.live.cluster) for copy in self.retired)
        return bool(self.offloaded_at_ms and self.retired) and all(is_local)

    @property
    def all(self) -> tuple[LedgerAddress, ...]:
        return (self.live, *self.retired)


def _without(copies: tuple[LedgerAddress, ...], copy: LedgerAddress) -> tuple[LedgerAddress, ...]:
    return tuple(each for each in copies if each != copy)


def is_stamped(properties: Properties) -> bool:
    return any(item.key == _CLUSTER for item in properties)


def erase_stamp(properties: Properties) -> None:
    for item in list(properties):
        if item.key in (_CLUSTER, _STORED_ID, _RETIRED, _FAILED, _OFFLOADED_AT):
            properties.remove(item)


def user_properties(properties: Properties) -> Mapping[str, str]:
    return {item.key: item.value for item in properties if not item.key.startswith(RESERVED_PREFIX)}


class LedgerKind(StrEnum):
    """What a ledger holds: a topic's entries, a cursor's acks, one version of a schema, or a compacted topic."""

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
    copies: LedgerCopies
    entries: int
    size_bytes: int
    sealed: bool
    is_gap: bool = False
    """Its end is unknown, since its cluster was abandoned."""
    is_frozen: bool = False
    """Its topic was carried to another cluster, which may still read it, and alone may copy or delete it."""
    sealed_at_ms: int = 0
    """Of a topic's data ledger."""
