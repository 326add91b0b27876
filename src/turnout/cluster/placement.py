"""Which broker gets a bundle that needs one. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Iterable

from turnout.cluster.bundles import Bundle
from turnout.cluster.membership import BrokerInfo, BrokerRef


def place(bundle: Bundle, brokers: Iterable[BrokerInfo], siblings: Counter[BrokerRef], overload: float) -> BrokerInfo:
    """`siblings` counts the bundles of the same namespace on each broker.

    A drained broker is chosen only if there is no other, since a topic that is served beats one that is not. Loads
    are old by the time they are read, so they only break ties: else a dead broker's bundles would all go to one.
    """

    def rank(broker: BrokerInfo) -> tuple[object, ...]:
        lot = hashlib.sha256(f"{bundle} {broker.ref.id}".encode()).digest()
        return broker.leaving, broker.drained, broker.load > overload, siblings[broker.ref], int(broker.load * 4), lot

    return min(brokers, key=rank)
