"""Flow control for one connection to a bookie. No I/O."""

from collections import deque
from typing import Final, Generic, Protocol, Self, TypeVar

MAX_REQUESTS: Final = 2048
"""A stock bookie queues 10,000 adds, and 2,500 reads or more, for all of its clients together."""
MAX_BYTES: Final = 32 * 2**20

_TURN_REQUESTS: Final = 256
_TURN_BYTES: Final = 2**20
_GROWTH: Final = 0.25
_FIRST_PAUSE_S: Final = 0.005
_LONGEST_PAUSE_S: Final = 0.5


class RequestGroup(Protocol):
    """One or more requests that are queued together."""

    count: int
    size_bytes: int

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` requests, and the others."""


R = TypeVar("R", bound=RequestGroup)


class FlowWindow(Generic[R]):
    """Decides which requests go out, and holds the others.

    No more than `MAX_REQUESTS` are unanswered at once, and none goes out while `MAX_BYTES` are. Ledgers take turns, so
    that one ledger's backlog does not delay another's. When the bookie says that it is overloaded, nothing goes out for
    a while, and then half as much, with the refused requests first. The limit grows back as requests are served.
    """

    def __init__(self) -> None:
        self._limit = float(MAX_REQUESTS)
        self._unanswered = 0
        self._unanswered_bytes = 0
        self._queues: dict[int, deque[R]] = {}
        """In the order of their next turns. None is empty."""
        self._refused: deque[R] = deque()
        self._pause_s = _FIRST_PAUSE_S
        self._is_paused = False

    @property
    def is_holding(self) -> bool:
        return bool(self._queues or self._refused)

    def add(self, ledger_id: int, requests: R) -> None:
        if requests.count > _TURN_REQUESTS or (requests.count > 1 and requests.size_bytes > _TURN_BYTES):
            for half in requests.split(requests.count // 2):
                self.add(ledger_id, half)
        else:
            self._queues.setdefault(ledger_id, deque()).append(requests)

    def take(self) -> R | None:
        """Returns the next requests that may go out, which count as unanswered until `release`."""
        room = int(self._limit) - self._unanswered
        if self._is_paused or room <= 0 or self._unanswered_bytes >= MAX_BYTES or not self.is_holding:
            return None
        if self._refused:
            requests = self._refused.popleft()
        else:
            queue = self._queues.pop(ledger_id := next(iter(self._queues)))
            if (requests := queue.popleft()).count > room:
                requests, others = requests.split(room)
                queue.appendleft(others)
            if queue:
                self._queues[ledger_id] = queue
        self._unanswered += requests.count
        self._unanswered_bytes += requests.size_bytes
        return requests

    def take_all(self) -> list[R]:
        held = [*self._refused, *(requests for queue in self._queues.values() for requests in queue)]
        self._refused, self._queues = deque(), {}
        return held

    def release(self, count: int, size_bytes: int) -> None:
        self._unanswered -= count
        self._unanswered_bytes -= size_bytes

    def note_served(self, count: int) -> None:
        if not self._is_paused:
            self._limit = min(MAX_REQUESTS, self._limit + _GROWTH * count)
            self._pause_s = _FIRST_PAUSE_S

    def note_refused(self, request: R) -> float | None:
        """Holds one request for another try. If that begins a pause, returns the seconds until `resume` is due."""
        self._refused.append(request)
        if self._is_paused:
            return None
        self._is_paused = True
        self._limit = max(1.0, min(self._limit, self._unanswered) / 2)
        pause_s, self._pause_s = self._pause_s, min(_LONGEST_PAUSE_S, 2 * self._pause_s)
        return pause_s

    def resume(self) -> None:
        self._is_paused = False
