"""What the commands of `turnout pipeline` share: their flags for Spark, its start, and how a result is printed."""

import contextlib
import functools
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click
import msgspec

from turnout.cli.terminal_text import plain
from turnout.errors import TurnoutError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_MASTER: Final = re.compile(
    r"local(\[(\*|[1-9]\d*)(, *\d+)?\])?|local-cluster\[.+\]|yarn|platform|(spark|k8s|sc)://\S+"
)


def options(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


def seconds(name: str, least: int, default: int, help: str) -> Decorator:
    kind = click.IntRange(least, 86_400)
    return click.option(name, type=kind, default=default, show_default=True, metavar="SECONDS", help=help)


SPARK: Final = options(
    click.option(
        "--master",
        default="local[*]",
        show_default=True,
        help="Any Spark master, sc:// for Spark Connect, or platform.",
    ),
    click.option("--conf", multiple=True, metavar="KEY=VALUE", help="A Spark setting. Repeat it for more."),
)
TIMEOUT: Final = seconds("--timeout", 1, 120, "How long a cluster may fail to answer.")
JSON: Final = click.option("--json", "as_json", is_flag=True, help="Print the result as one line of JSON.")


@contextlib.contextmanager
def spark_on_demand(name: str, master: str, conf: Sequence[str]) -> Iterator[Callable[[], "SparkSession"]]:
    """Starts Spark at the first call. Standard output is ours alone meanwhile, since a JVM may print."""
    if not _MASTER.fullmatch(master):
        raise click.UsageError(
            "--master must be local[N], spark://host:port, yarn, k8s://..., sc://host:port or platform"
        )
    if not all(key and equals for key, equals, _ in (each.partition("=") for each in conf)):
        raise click.UsageError("write --conf as KEY=VALUE")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger().addFilter(_is_not_of_py4j)
    starting = threading.Lock()
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start() -> "SparkSession":
            from turnout.pipeline.spark_session import check_master, spark_session

            check_master(master)
            settings = {key: value for key, _, value in (each.partition("=") for each in conf)}
            with starting, _ctrl_c_deferred(), _standard_output_to_errors():
                return stack.enter_context(spark_session(f"turnout {name}", master, settings))

        try:
            yield start
        except KeyboardInterrupt:
            with starting:  # A backup starts Spark in another thread, where Ctrl-C cannot be deferred.
                raise
        except Exception as error:
            if not type(error).__module__.startswith(("pyspark", "py4j", "grpc")):
                raise
            from turnout.pipeline.spark_session import reason_for

            raise TurnoutError(f"Spark failed: {reason_for(error)}") from None


def _is_not_of_py4j(record: logging.LogRecord) -> bool:
    """Py4J logs a stack trace for a call that fails or is interrupted, and then raises the error too."""
    return "py4j" not in Path(record.pathname).parts


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A JVM that is abandoned while it starts prints a stack trace. A second Ctrl-C acts at once all the same.

    This also removes the handler that PySpark puts in, which calls the JVM in the middle of another call.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    was_pressed = False

    def defer(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        signal.signal(signal.SIGINT, former)

    former = signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, former)
    if was_pressed:
        signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def _standard_output_to_errors() -> Iterator[None]:
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def print_result(result: msgspec.Struct, lines: Sequence[str], as_json: bool) -> None:
    for line in [msgspec.json.encode(result).decode()] if as_json else lines:
        click.echo(plain(line))
