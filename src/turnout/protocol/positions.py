"""An entry's place in a topic, as clients and stored records name it."""

from typing import Final, NamedTuple, Self


class Position(NamedTuple):
    """A ledger's id and an entry's id in it: Pulsar's `Position`. Within a topic, positions sort in the log's order."""

    ledger: int
    entry: int

    @classmethod
    def parse(cls, text: str) -> Self:
        ledger, entry = text.split(":")[:2]
        return cls(int(ledger), int(entry))

    def __str__(self) -> str:
        return f"{self.ledger}:{self.entry}"


EARLIEST: Final = Position(-1, -1)
LATEST: Final = Position(2**63 - 1, 2**63 - 1)
