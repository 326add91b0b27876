"""What a topic that is draining to another cluster asks before it admits a client."""

from typing import NoReturn, Protocol

from turnout.protocol.pb.wire_pb2 import Subscribe


class Exit(Protocol):
    async def turn_away(self, producer_name: str) -> NoReturn:
        """Waits until the producer may go, then raises `Moved`."""

    async def admit(self, request: Subscribe, start: int) -> None:
        """Raises `Moved` for a consumer that has nothing left to read here."""

    def wake(self) -> None:
        """A consumer has been attached."""
