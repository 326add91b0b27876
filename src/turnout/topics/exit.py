"""What a topic that is draining to another cluster asks before it admits a client."""

from collections.abc import Mapping
from typing import NoReturn, Protocol

from turnout.model.passage import TopicMoved
from turnout.protocol.pb.wire_pb2 import Subscribe
from turnout.topics.places import StartPosition


class MigrationHook(Protocol):
    @property
    def moved(self) -> TopicMoved:
        """The answer to what only the cluster that now takes the topic's writes can do."""

    async def turn_away(self, producer_name: str) -> NoReturn:
        """Waits until the producer may go, then raises `TopicMoved`."""

    async def admit(self, request: Subscribe, start: StartPosition) -> None:
        """Raises `TopicMoved` for a consumer that has nothing left to read here."""

    async def announce(self, subscription: str, properties: Mapping[str, str]) -> None:
        """Has the other cluster keep its entries for a subscription that is being created here."""

    def wake(self) -> None:
        """A consumer has been attached, or a cursor reset."""
