"""The states of a bundle, after PIP-192, and what to do with one whose broker has died. No I/O.

An ownership record names one incarnation of each broker in it, and an incarnation ends with its lease. That a former
owner can do no harm does not rest on this record, but on fenced ledgers and on each topic's own compare-and-set.
"""

from collections.abc import Container
from enum import StrEnum
from typing import Final

from turnout.cluster.membership import BrokerRef
from turnout.model import json_records


class BundleState(StrEnum):
    FREE = "Free"
    """Also the state of a bundle with no record, which PIP-192 calls Init."""
    OWNED = "Owned"
    RELEASING = "Releasing"
    """The owner is sealing the topics. Its clients stay connected."""
    ASSIGNING = "Assigning"
    """The topics are sealed, and the destination is being asked to take them. Or see `is_accepted`."""
    SPLITTING = "Splitting"
    DELETED = "Deleted"
    """A bundle that was split. Its record goes in the commit that creates those of its parts."""


NEXT: Final = {
    BundleState.FREE: {BundleState.OWNED},
    BundleState.OWNED: {BundleState.RELEASING, BundleState.SPLITTING},
    BundleState.RELEASING: {BundleState.ASSIGNING, BundleState.FREE, BundleState.OWNED},
    BundleState.ASSIGNING: {BundleState.OWNED},
    BundleState.SPLITTING: {BundleState.DELETED, BundleState.OWNED},
    BundleState.DELETED: set(),
}
"""What live brokers do. A repair takes any state to Owned."""


class BundleOwnership(json_records.TurnoutRecord, frozen=True):
    """A bundle's ownership record: Pulsar's `ServiceUnitStateData`."""

    state: BundleState
    owner: BrokerRef | None = None
    """During a transfer, the source."""
    destination: BrokerRef | None = None
    is_accepted: bool = False
    """Only in Assigning. The destination has accepted the bundle, and gets it unless it dies. Meanwhile each topic is
    the source's until the source has sealed it and told the destination so, and is the destination's from then on.
    The first release does not know this field. It waits and repairs as for any Assigning, which is right here too."""

    @property
    def brokers(self) -> list[BrokerRef]:
        return [broker for broker in (self.owner, self.destination) if broker]


FREE: Final = BundleOwnership(BundleState.FREE)


def owned_by(broker: BrokerRef) -> BundleOwnership:
    return BundleOwnership(BundleState.OWNED, broker)


def accepted(source: BrokerRef, destination: BrokerRef) -> BundleOwnership:
    return BundleOwnership(BundleState.ASSIGNING, source, destination, is_accepted=True)


def repaired(ownership: BundleOwnership, alive: Container[BrokerRef]) -> BundleOwnership:
    """What the record should become. That is the record itself, if the brokers that must act on it are alive."""
    if ownership.owner in alive:
        lacks_destination = ownership.state is BundleState.ASSIGNING and ownership.destination not in alive
        return owned_by(ownership.owner) if lacks_destination and ownership.owner else ownership
    return owned_by(ownership.destination) if ownership.destination and ownership.destination in alive else FREE
