"""Remembers for a while why something failed, for whoever asks what is wrong."""

from typing import Final, Generic, TypeVar

from turnout.runtime import clock

K = TypeVar("K")
_KEPT_S: Final = 65.0
"""A client that waits for something asks again within a minute."""
_CAPACITY: Final = 10_000


class RecentFailures(Generic[K]):
    """The last failure of each thing, until it succeeds or nobody has tried it for a while. When full, it drops the
    oldest.
    """

    def __init__(self) -> None:
        self._failures: dict[K, tuple[str, float]] = {}

    def note(self, key: K, reason: object) -> None:
        self.clear(key)
        self._failures[key] = (str(reason), clock.monotonic())
        if len(self._failures) > _CAPACITY:
            self.clear(next(iter(self._failures)))

    def clear(self, key: K) -> None:
        self._failures.pop(key, None)

    def current(self) -> dict[K, str]:
        since_s = clock.monotonic() - _KEPT_S
        self._failures = {key: failure for key, failure in self._failures.items() if failure[1] > since_s}
        return {key: reason for key, (reason, _) in self._failures.items()}
