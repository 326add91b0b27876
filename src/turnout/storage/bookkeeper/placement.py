"""Chooses bookies: first those that work, then those that put an entry's copies in different racks, then at random."""

import random
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Final

import msgspec

from turnout.storage.bookkeeper.quorums import write_set
from turnout.storage.ledger_storage import Quorum

_DRAWS: Final = 32


class _BookieInfo(msgspec.Struct):
    rack: str | None = None


def parse_racks(record: bytes) -> dict[str, str]:
    """Reads Pulsar's `/bookies`: groups, each with its bookies, each with its rack. Raises `msgspec.DecodeError`."""
    groups = msgspec.json.decode(record or b"{}", type=dict[str, dict[str, _BookieInfo]])
    return {bookie: (info.rack or "").strip("/ ") for group in groups.values() for bookie, info in group.items()}


def racks_of(bookies: Collection[str], listed: Mapping[str, str]) -> dict[str, str]:
    """Pulsar lets a rack be given for a bookie or for its whole host."""
    return {bookie: listed.get(bookie) or listed.get(bookie.rpartition(":")[0], "") for bookie in bookies}


def place(
    slots: Sequence[str | None],
    quorum: Quorum,
    candidates: Collection[str],
    quarantined: Set[str],
    racks: Mapping[str, str],
    rng: random.Random,
) -> tuple[str, ...] | None:
    """Fills the empty slots, or returns None for want of bookies. Bookies with no rack share one."""
    free = sorted(set(candidates) - set(slots))
    if len(free) < slots.count(None):
        return None
    write_sets = [write_set(entry_id, quorum) for entry_id in range(quorum.ensemble)]
    all_racks = len({racks.get(bookie, "") for bookie in (*free, *slots) if bookie})

    def draw() -> tuple[str, ...]:
        left, chosen = rng.sample(free, len(free)), list(slots)
        for slot in (slot for slot, bookie in enumerate(slots) if bookie is None):
            shared = (chosen[other] for together in write_sets if slot in together for other in together)
            near = [racks.get(bookie, "") for bookie in shared if bookie]
            costs = [(bookie in quarantined, near.count(racks.get(bookie, ""))) for bookie in left]
            chosen[slot] = left.pop(costs.index(min(costs)))
        return tuple(filter(None, chosen))

    def spreads(ensemble: tuple[str, ...]) -> list[int]:
        return sorted(len({racks.get(ensemble[slot], "") for slot in together}) for together in write_sets)

    # One slot at a time is the best way unless entries are striped, where an early choice can corner a later one.
    best = draw()
    for _ in range(_DRAWS if quorum.ensemble > quorum.write else 0):
        if spreads(best)[0] == min(quorum.write, all_racks):
            break
        best = max(best, draw(), key=spreads)
    return best
