"""How a field of the settings is tied to its key in `broker.conf`."""

import dataclasses
from enum import Enum
from typing import Final, TypeVar

T = TypeVar("T")

CLOSED: Final = -1
"""In place of a port that is not opened."""


class Change(Enum):
    """What it takes for a running broker to use a new value of a setting."""

    RESTART = "restart"
    RELOAD = "reload"
    """The broker reads its settings file again, on SIGHUP."""
    DYNAMIC = "dynamic"
    """As `RELOAD`. The value can also be stored in the metadata store, for all brokers at once."""


RELOAD: Final = Change.RELOAD
DYNAMIC: Final = Change.DYNAMIC


def key(
    name: str,
    default: T,
    about: str,
    low: float = 0,
    high: float = 2**62,
    *,
    secret: bool = False,
    change: Change = Change.RESTART,
) -> T:
    """Code that uses a setting which can change must read it from `ClusterServices.settings` at each use."""
    metadata = {"key": name, "about": about, "bounds": (low, high), "change": change}
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


def listed(text: str) -> list[str]:
    """The items of a value such as `a, b`."""
    return [item for each in text.split(",") if (item := each.strip())]
