"""What Apache Pulsar's record of a bundle can say, whichever load manager keeps it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from turnout.cluster.ownership.bundles import Bundle


class Holding(Enum):
    FREE = auto()
    """It names no broker, or a Turnout broker that has died."""
    PULSAR = auto()
    OFFERED = auto()
    """Pulsar has closed the topics, and waits for a Turnout broker to confirm that it takes them."""
    CLAIMED = auto()
    RECALLED = auto()
    """It is still Turnout's, but Pulsar has asked for it."""


class Holder(NamedTuple):
    holding: Holding
    broker_id: str = ""

    @property
    def is_turnout(self) -> bool:
        return self.holding in (Holding.CLAIMED, Holding.RECALLED)


class PulsarOwnership(ABC):
    """One broker's access to Pulsar's ownership records. It never takes a bundle from a Pulsar broker."""

    def __init__(self) -> None:
        self.on_change: Callable[[Bundle | None], None] = lambda _: None
        """Told when the holder of a bundle that was asked about may have changed. None stands for any bundle."""

    @abstractmethod
    async def holder(self, bundle: Bundle, *, fresh: bool = False) -> Holder: ...

    @abstractmethod
    async def claim(self, bundle: Bundle) -> bool:
        """Makes the record name this broker. False if Pulsar has the bundle, or has just been quicker."""

    @abstractmethod
    async def release(self, bundle: Bundle) -> None:
        """Leaves the bundle to Pulsar, if the record names Turnout. An error leaves open whether it did."""

    @abstractmethod
    async def run(self) -> None:
        """Follows the records until it is cancelled."""

    @abstractmethod
    async def prepare(self) -> None:
        """Does ahead of a handover what would otherwise lengthen the clients' pause."""

    @abstractmethod
    async def catch_up(self) -> None:
        """Raises unless a `fresh` holder can be trusted. Without this, it may be the last one that could be read."""

    @abstractmethod
    async def forget(self, bundles: list[Bundle]) -> None:
        """When the takeover is finished, removes this broker's claims as far as that can be done without Pulsar."""
