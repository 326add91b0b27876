"""Cuts work of any size into commits that every store takes, and that are quick to prepare.

A step is a list of operations that must be committed together, such as a record's deletion and that of its ledger.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Final

from turnout.metadata.store import Operation, Put, RequestTooLarge

Step = Sequence[Operation]

MAX_OPERATIONS: Final = 500
_MAX_BYTES: Final = 192 * 1024
"""Two of these fit ZooKeeper's usual megabyte beside a list of ledgers."""


def in_commits(steps: Iterable[Step]) -> Iterator[list[Operation]]:
    """Yields at least one, which may be empty. It takes steps only as they are needed."""
    return (list(chain(*group)) for group in _grouped(steps))


async def commit_first(steps: Iterable[Step], commit: Callable[[int, list[Operation]], Awaitable[object]]) -> int:
    """Commits as many of the first steps as fit beside whatever `commit` adds, and returns their number.

    `commit` is given that number and their operations.
    """
    group = next(_grouped(steps))
    while True:
        try:
            await commit(len(group), list(chain(*group)))
            return len(group)
        except RequestTooLarge:
            if len(group) <= 1:
                raise
            del group[len(group) // 2 :]


def _grouped(steps: Iterable[Step]) -> Iterator[list[Step]]:
    group, count, size_bytes = list[Step](), 0, 0
    for step in steps:
        cost = sum(len(each.path) + (len(each.value) if isinstance(each, Put) else 0) for each in step)
        if group and (count + len(step) > MAX_OPERATIONS or size_bytes + cost > _MAX_BYTES):
            yield group
            group, count, size_bytes = [], 0, 0
        group.append(step)
        count, size_bytes = count + len(step), size_bytes + cost
    yield group
