from tests.topics.stories import client, cluster, topic
from tests.wire.peer import connect

__all__ = ["client", "cluster", "connect", "topic"]
