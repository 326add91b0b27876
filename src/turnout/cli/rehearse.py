"""`turnout rehearse`."""

import signal
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Final, cast

import click
from rich.console import Console
from rich.status import Status
from rich.text import Text

from turnout.cli import terminal_text
from turnout.cli.terminal_text import example
from turnout.errors import TurnoutError
from turnout.runtime.java import why_spark_cannot_start
from turnout.testing.rehearsal import RehearsalDisplay, RehearsalLoad, rehearsal

_SHOWN_FAULTS: Final = 10
_LINE_INTERVAL_S: Final = 5.0


class _Lines:
    """Off a terminal, a state that lasts gets a line now and then."""

    def __init__(self) -> None:
        self._printed_s = time.monotonic()

    def say(self, line: str) -> None:
        self._printed_s = time.monotonic()
        click.echo(line, err=True)

    def show(self, state: str) -> None:
        if time.monotonic() - self._printed_s >= _LINE_INTERVAL_S:
            self.say(f"  {terminal_text.one_line(state)}")


class _Spinner(Status):
    def say(self, line: str) -> None:
        self.console.print(Text(line))

    def show(self, state: str) -> None:
        self.update(Text(terminal_text.one_line(state)))


def _display() -> AbstractContextManager[RehearsalDisplay]:
    if not sys.stderr.isatty():
        return nullcontext(_Lines())
    return cast(AbstractContextManager[RehearsalDisplay], _Spinner("", console=Console(stderr=True)))


@click.command(epilog=example("rehearse --topics 4 --rate 1000"))
@click.option("--topics", type=click.IntRange(1, 32), default=2, show_default=True, help="Each has its own clients.")
@click.option("--rate", type=click.IntRange(10, 20_000), default=200, show_default=True, help="Messages a second.")
@click.option("--size", type=click.IntRange(1, 2**20), default=100, show_default=True, help="Bytes in a message.")
def rehearse(topics: int, rate: int, size: int) -> None:
    """Run every kind of move under live traffic, on throwaway clusters, and audit the result.

    Exits with 1 if anything was lost, duplicated or reordered.
    """
    if why := why_spark_cannot_start("local[*]"):
        raise TurnoutError(why)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it removes its folders, as after Ctrl-C.
    try:
        with _display() as display, rehearsal(RehearsalLoad(topics, rate, size), display) as running:
            display.say(f"Watch it at {running.blue.admin_url}/console")
            outcomes = list(running.moves())
            differences = running.audit()
    except TimeoutError as error:
        raise TurnoutError(f"the rehearsal is stuck: {error}") from None
    rows = [[o.move, o.messages, f"{o.longest_pause_ms:.0f} ms", o.lost, o.duplicated, o.reordered] for o in outcomes]
    for line in terminal_text.table(("MOVE", "MESSAGES", "LONGEST PAUSE", "LOST", "DUPLICATED", "REORDERED"), rows):
        click.echo(line)
    faults = [f"{each.move}: {fault}" for each in outcomes for fault in each.faults[:_SHOWN_FAULTS]]
    faults += [f"audit: {difference}" for difference in differences[:_SHOWN_FAULTS]]
    click.echo(terminal_text.plain("\n".join(faults)) if faults else "The audit found no difference.")
    sys.exit(1 if faults else 0)
