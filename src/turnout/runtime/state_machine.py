"""State machines as data: an enum, and a table of the states that may follow each. The manual draws the tables."""

from collections.abc import Mapping, Set
from enum import StrEnum
from typing import TypeVar

S = TypeVar("S", bound=StrEnum)


class IllegalTransition(RuntimeError):
    """A fault in Turnout's own code. Nothing that a client or an operator does should cause it."""


def advance(table: Mapping[S, Set[S]], state: S, to: S) -> S:
    """Returns `to` if the table lets it follow `state`. Every state may follow itself, so a step can be repeated."""
    if to is not state and to not in table[state]:
        raise IllegalTransition(f"{to!r} cannot follow {state!r}")
    return to
