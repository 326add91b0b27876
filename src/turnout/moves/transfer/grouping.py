"""Divides a bundle's topics into the groups that are handed off one after another. No I/O."""

from typing import Final, TypeVar

T = TypeVar("T")

GROUP_SIZE: Final = 4
"""A topic's pause grows with its group, and the whole transfer's length with the number of groups."""
MAX_GROUPS: Final = 64
PATIENCE_S: Final = 0.1
"""How long a group's seal, or its load at the destination, may hold up the next group."""


def in_groups(topics: list[T]) -> list[list[T]]:
    size = max(GROUP_SIZE, -(-len(topics) // MAX_GROUPS))
    return [topics[start : start + size] for start in range(0, len(topics), size)]


def rest_after(took_s: float) -> float:
    """A group leaves about as much work as it took: its clients' return, and the sealing of its ledgers in storage."""
    return max(0.0, min(took_s, PATIENCE_S - took_s))
