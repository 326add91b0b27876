"""How a field of the settings is tied to its key in `broker.conf`."""

import dataclasses
from typing import Final, TypeVar

T = TypeVar("T")

CLOSED: Final = -1
"""In place of a port that is not opened."""


def key(name: str, default: T, about: str, low: float = 0, high: float = 2**62, *, secret: bool = False) -> T:
    metadata = {"key": name, "about": about, "bounds": (low, high)}
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


def listed(text: str) -> list[str]:
    """The items of a value such as `a, b`."""
    return [item for each in text.split(",") if (item := each.strip())]
