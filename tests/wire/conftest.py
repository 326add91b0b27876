from tests.support.messaging import client, cluster, topic
from tests.support.peer import connect

__all__ = ["client", "cluster", "connect", "topic"]
