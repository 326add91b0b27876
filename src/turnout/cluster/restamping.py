"""Changes to the copies that a record lists: one rule for a topic's ledgers and for a schema's. No I/O."""

from collections.abc import Mapping

import msgspec

from turnout.cluster import paths
from turnout.cluster.deletions import doom
from turnout.metadata.store import Check, Delete, Operation
from turnout.model.addresses import Address, Copies


def copy_path(source: Address) -> str:
    """Lists a copy from when its id is chosen until it is promoted or doomed."""
    return f"{paths.COPIES}/{source}"


class Promotion(msgspec.Struct, frozen=True):
    source: Address
    target: Address
    copy_version: int | None
    """Of the record at `copy_path`, which vouches that the target was verified. A retired copy may have none."""


class Restamp(msgspec.Struct, frozen=True):
    switch_version: int
    """The driver's record as it stood when this was decided. A call that arrives after it changed does nothing."""
    promotions: tuple[Promotion, ...] = ()
    doom_retired_of: frozenset[Address] = frozenset()
    """Live copies that were just found readable, and so need no other."""

    def apply(self, listed: Mapping[int, Copies]) -> tuple[dict[int, Copies], list[Operation]]:
        """Returns the stamps to change, and what must be committed with them. Applied again, changes nothing."""
        promotions = {promotion.source: promotion for promotion in self.promotions}
        changes: dict[int, Copies] = {}
        also: list[Operation] = [Check(paths.SWITCH, self.switch_version)]
        for key, copies in listed.items():
            if promotion := promotions.get(copies.live):
                changes[key] = copies.promote(promotion.target)
                also.append(Delete(copy_path(promotion.source), promotion.copy_version))
            elif copies.retired and copies.live in self.doom_retired_of:
                changes[key] = Copies(copies.live)
                also += doom(copies.retired)
        return changes, also
