"""`turnout rehearse`."""

import signal
import sys

import click

from turnout.cli import text
from turnout.cli.text import example
from turnout.model.errors import TurnoutError
from turnout.model.java import why_spark_cannot_start
from turnout.testing.rehearsal import Load, rehearsal

_SHOWN_FAULTS = 10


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
        with rehearsal(Load(topics, rate, size), lambda line: click.echo(line, err=True)) as stage:
            click.echo(f"Watch it at {stage.blue.admin_url}/console", err=True)
            outcomes = list(stage.moves())
            differences = stage.audit()
    except TimeoutError as error:
        raise TurnoutError(f"the rehearsal is stuck: {error}") from None
    rows = [
        [
            each.move,
            *map(str, (each.messages, f"{each.longest_pause_ms:.0f} ms", each.lost, each.duplicated, each.reordered)),
        ]
        for each in outcomes
    ]
    for line in text.table(("MOVE", "MESSAGES", "LONGEST PAUSE", "LOST", "DUPLICATED", "REORDERED"), rows):
        click.echo(line)
    faults = [f"{each.move}: {fault}" for each in outcomes for fault in each.faults[:_SHOWN_FAULTS]]
    faults += [f"audit: {difference}" for difference in differences[:_SHOWN_FAULTS]]
    click.echo(text.plain("\n".join(faults)) if faults else "The audit found no difference.")
    sys.exit(1 if faults else 0)
