"""How much of each topic one step takes."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from turnout.pipeline.remote.entry_ranges import Extent
from turnout.pipeline.remote.reader import read


@dataclass(frozen=True)
class ReadLimits:
    rows: int | None = None
    size_bytes: int | None = None


def share_out(unread: dict[str, Extent], limits: ReadLimits, turn: int) -> dict[str, Extent]:
    """Evenly, with what a topic leaves going to the others. The first gets an entry even if that is too much."""
    names, taken = sorted(unread, key=lambda name: unread[name].size_bytes), dict[str, Extent]()
    rows, size_bytes = limits.rows, limits.size_bytes
    if names and turn % 2:  # Every other step starts with each topic in turn, so that none starves.
        names.insert(0, names.pop(names.index(sorted(names)[turn // 2 % len(names)])))
    for number, name in enumerate(names):
        extent, left = unread[name], len(names) - number
        if size_bytes is not None:
            extent = extent.up_to_bytes(max(size_bytes / left, min(size_bytes, extent.part(0, 1).size_bytes + 1)))
        if not extent and not taken:
            extent = unread[name].part(0, 1)
        if rows is not None and extent:
            extent, count = _up_to_rows(extent, rows // left, rows if taken else 2**63)
            rows = max(0, rows - count)
        if extent:
            taken[name] = extent
            size_bytes = size_bytes and max(0, size_bytes - extent.size_bytes)
    return taken


def _up_to_rows(extent: Extent, share: int, most: int) -> tuple[Extent, int]:
    """Only an entry's header says how many rows it holds. One entry may exceed the share, but not `most`."""
    count = 0
    if not most:
        return extent.part(0, 0), 0
    with closing(read(extent, lambda _: None, message_limit=share + 1)) as groups:
        for entries in groups:
            totals = count + entries.message_counts.cumsum()
            if not count and totals[0] <= most:
                share = max(share, int(totals[0]))
            if (fitting := int(np.searchsorted(totals, share, "right"))) < len(entries):
                return extent.before(entries.position(fitting)), int(totals[fitting - 1]) if fitting else count
            count = int(totals[-1])
    return extent, count
