"""Whether this cluster shares its stores with a live Apache Pulsar, and what the lower layers then ask of it.

`takeover/join` gives the answers. The rule behind them is that Pulsar must be able to serve all that Turnout writes.
"""

from typing import Protocol

from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import Conflict
from turnout.protocol.names import TopicName


class JoinedPulsar(Protocol):
    """The Pulsar cluster that this broker has joined. A *claim* is Pulsar's record that Turnout owns a bundle."""

    async def any_broker(self) -> BrokerInfo | None:
        """One of Pulsar's live brokers."""

    async def is_claimed(self, bundle: Bundle) -> bool:
        """From a cache. The topics of a bundle are dropped as soon as this is seen to turn false."""

    async def claimant(self, bundle: Bundle) -> BrokerInfo:
        """The Turnout broker that the claim names, or else a Pulsar broker. It waits during a handover."""

    async def prepare_to_own(self, bundle: Bundle) -> bool:
        """False unless the claim names this broker. Otherwise it first imports what Pulsar has changed."""

    def review(self, bundle: Bundle) -> None:
        """This broker has become the bundle's owner, so the claim must come to name it."""

    async def change_topic_policy(self, topic: TopicName, key: str, value: object) -> None:
        """Stores it where Pulsar keeps topic policies, and imports it from there."""

    async def forget_topic_policies(self, topic: TopicName) -> None: ...


class Joining:
    """One for each broker. `pulsar` is set from before the broker serves until `takeover finish`."""

    def __init__(self) -> None:
        self.pulsar: JoinedPulsar | None = None

    def refuse(self, action: str, because: str) -> None:
        """Raises while the cluster is joined."""
        if self.pulsar:
            raise Conflict(
                f"cannot {action} while this cluster is joined with Apache Pulsar, because {because}. Stop Pulsar's "
                "brokers and run `turnout admin takeover finish` first"
            )
