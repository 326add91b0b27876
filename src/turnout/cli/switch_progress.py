"""Follows a storage switch until it rests. Progress goes to standard error, which leaves standard output to scripts."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator
from typing import Final

import click

from turnout.amounts import size
from turnout.cli import status_polling, terminal_text
from turnout.cli.status_polling import Status
from turnout.client.admin import AdminClient
from turnout.plurals import portion

RESTING_PHASES: Final = frozenset({"IDLE", "ROLLBACK_WINDOW", "DONE", "DONE_WITH_FAILURES"})
_LINE_INTERVAL_S: Final = 5.0
_WORK: Final = {
    "SWITCH_TRIGGERED": "brokers are changing to the new storage",
    "ROLLBACK": "brokers are changing back to the former storage",
    "LIVE_DUAL_READ": "the remaining topics are starting new ledgers",
    "BUILD": "copying ledgers",
    "PROMOTE": "putting the copies into use",
    "CLEANUP": "deleting old copies",
}


def follow(admin: AdminClient) -> Status:
    """Returns the first status at rest."""
    estimate = TimeEstimate()
    statuses = status_polling.statuses(admin, "/bookie-clusters/status", "switch", {"phase": "UNKNOWN"})
    with _bar() if sys.stderr.isatty() else contextlib.nullcontext(_lines()) as display:
        while (status := next(statuses))["phase"] not in RESTING_PHASES:
            display(status, estimate.left_s(status, time.monotonic()))
    return status


class TimeEstimate:
    """Time left, at the mean rate since this phase's bytes were first seen to move."""

    def __init__(self) -> None:
        self._phase, self._since_s, self._done = "", 0.0, 0
        self._is_moving = False

    def left_s(self, status: Status, now_s: float) -> float | None:
        done, total = _bytes(status)
        if status["phase"] != self._phase or done < self._done:
            self._phase, self._done, self._is_moving = status["phase"], done, False
        elif done > self._done and not self._is_moving:
            # The time before this went to starting Spark, and says nothing of the rate.
            self._since_s, self._done, self._is_moving = now_s, done, True
        elif self._done < done < total:
            return (total - done) * (now_s - self._since_s) / (done - self._done)
        return None


def phase_in_words(status: Status) -> str:
    phase = status["phase"]
    return terminal_text.plain(f"{phase} ({_WORK[phase]})" if phase in _WORK else phase)


def amounts(status: Status) -> str:
    progress = status.get("progress") or {}
    if not progress.get("ledgersTotal"):
        return ""
    done, total = map(size, _bytes(status))
    return f"{portion(progress['ledgersDone'], progress['ledgersTotal'], 'ledger')}, {done} of {total}"


def _bytes(status: Status) -> tuple[int, int]:
    progress = status.get("progress") or {}
    return progress.get("bytesDone", 0), progress.get("bytesTotal", 0)


def _details(status: Status, left_s: float | None) -> str:
    parts = (
        amounts(status),
        left_s is not None and f"{datetime.timedelta(seconds=round(min(left_s, 1e9)))} left",
        status.get("waitingFor") and f"waiting for {status['waitingFor']}",
    )
    return terminal_text.one_line(", ".join(part for part in parts if part))


def _lines() -> Callable[[Status, float | None], None]:
    """A line for each new phase or wait, and one now and then while bytes move."""
    shown: tuple[object, str, float] = (None, "", 0.0)

    def display(status: Status, left_s: float | None) -> None:
        nonlocal shown
        state, moved, now_s = (status["phase"], status.get("waitingFor")), amounts(status), time.monotonic()
        if state != shown[0] or (moved != shown[1] and now_s - shown[2] >= _LINE_INTERVAL_S):
            shown = (state, moved, now_s)
            click.echo(": ".join(filter(None, (phase_in_words(status), _details(status, left_s)))), err=True)

    return display


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Status, float | None], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def display(status: Status, left_s: float | None) -> None:
        done, total = _bytes(status)
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(total or None, done, width=20)
        row.add_row(Text(phase_in_words(status), "bold"), bar, Text(_details(status, left_s)))
        live.update(row, refresh=True)

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield display
