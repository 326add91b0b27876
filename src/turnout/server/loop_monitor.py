"""Measures how late the event loop runs, and logs what was running during a long stall."""

import asyncio
import gc
import logging
import math
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from prometheus_client import Gauge, Histogram

from turnout.runtime import clock

log = logging.getLogger(__name__)

STALL_S: Final = 0.1
_BEAT_S: Final = 0.02
_IDLE_STALL_S: Final = 1.0
"""A stall in which the process hardly ran is the machine's doing, and is logged only from this length."""
_LOG_INTERVAL_S: Final = 10.0
_FRAMES: Final = 8
_RECENT_S: Final = 10.0

_LAG: Final = Histogram(
    "turnout_event_loop_lag_seconds",
    "How late the event loop ran a timer. It is sampled 50 times a second.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5),
)
_LONGEST: Final = Gauge("turnout_event_loop_lag_max_seconds", "The longest such lag since the broker became ready.")


class LoopMonitor:
    """A timer on the loop notes each beat. A thread of its own looks at the loop's stack when a beat is overdue."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._due_at = clock.monotonic()
        self._cpu_s = clock.process_time()
        self._timer = self._loop.call_later(0, self._beat)
        self._seen: tuple[float, str] = (0.0, "")
        """The beat that was overdue when the thread last looked, and the stack that it saw most often meanwhile."""
        self._collecting_since = self._collected_s = self._longest_s = 0.0
        self._logged_at = -math.inf
        self._stopped = threading.Event()
        self._stalls: deque[tuple[float, float]] = deque(maxlen=round(_RECENT_S / STALL_S))
        """When each of the last stalls ended, and its length."""

    @contextmanager
    def running(self) -> Iterator[None]:
        gc.callbacks.append(self._time_collection)
        threading.Thread(target=self._watch, name="loop-monitor", daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()
            self._timer.cancel()
            gc.callbacks.remove(self._time_collection)

    def recent_stalls_s(self) -> list[float]:
        """The length of each stall that has ended in the last ten seconds."""
        return [lag_s for ended_s, lag_s in self._stalls if clock.monotonic() - ended_s < _RECENT_S]

    def _beat(self) -> None:
        now, cpu_s = clock.monotonic(), clock.process_time()
        _LAG.observe(lag_s := max(0.0, now - self._due_at))
        if lag_s >= STALL_S:
            self._stalls.append((now, lag_s))
        if lag_s > self._longest_s:
            self._longest_s = lag_s
            _LONGEST.set(lag_s)
        is_long = lag_s >= (STALL_S if cpu_s - self._cpu_s >= STALL_S else _IDLE_STALL_S)
        if is_long and now - self._logged_at >= _LOG_INTERVAL_S:
            self._logged_at = now
            log.warning(
                "the event loop stalled for %d ms, with %d ms of CPU and %d ms of garbage collection. It was in %s",
                lag_s * 1000,
                (cpu_s - self._cpu_s) * 1000,
                self._collected_s * 1000,
                self._seen[1] if self._seen[0] == self._due_at else "a call that let no other thread run",
            )
        self._due_at, self._cpu_s, self._collected_s = clock.monotonic() + _BEAT_S, cpu_s, 0.0
        self._timer = self._loop.call_later(_BEAT_S, self._beat)

    def _watch(self) -> None:
        """The last look may come when the stall is just over, so it counts no more than an earlier one."""
        wait_s, stacks = STALL_S, Counter[str]()
        while not self._stopped.wait(wait_s):
            due_at = self._due_at
            if (wait_s := due_at + 0.8 * STALL_S - clock.monotonic()) <= 0:
                if self._seen[0] != due_at:
                    stacks.clear()
                stacks[self._stack()] += 1
                self._seen, wait_s = (due_at, stacks.most_common(1)[0][0]), STALL_S

    def _stack(self) -> str:
        """Innermost first."""
        frames = traceback.walk_stack(sys._current_frames()[self._loop_thread])
        stack = traceback.StackSummary.extract(frames, limit=_FRAMES, lookup_lines=False)
        return " < ".join(f"{each.name} ({Path(each.filename).name}:{each.lineno})" for each in stack)

    def _time_collection(self, phase: str, _: dict[str, int]) -> None:
        if phase == "start":
            self._collecting_since = clock.monotonic()
        else:
            self._collected_s += clock.monotonic() - self._collecting_since
