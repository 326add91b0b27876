"""The `turnout` command. Each subcommand is imported only when it is used, so that a broker starts quickly.

    serve.py      `standalone` and `broker`, with `broker_dry_run.py`
    admin.py      `admin`, whose verbs are the tables in `groups/`, and `health.py`
    client.py     `client`, on the official library, with `official_client.py` and `value_schemas.py`
    pipeline.py   `pipeline`, which starts Spark jobs
    rehearse.py   `rehearse`
    tokens.py     `tokens`

An admin verb is a `Verb` (`verbs.py`). Its flags come from `verb_flags.py`, and `flag_types.py` parses their values.
The verb makes one request of them, and prints the answer. `status_polling.py` and `switch_progress.py` follow a move
that takes a while, and `peek_output.py` prints peeked messages. `credentials.py` has the flags for logging in.

An expected failure is one line on standard error, with status 2 for wrong usage and 1 otherwise. Text from a broker
goes through `terminal_text.py` before it is printed. A token, a password or a key is read from a file or the
environment, and never from the command line.
"""

import contextlib
from collections.abc import Iterator
from importlib import import_module
from typing import Final

import click

from turnout import __version__
from turnout.cli.terminal_text import example, one_line
from turnout.errors import TurnoutError
from turnout.protocol.names import InvalidName
from turnout.runtime import hangup

_MODULES: Final = {
    "standalone": "serve",
    "broker": "serve",
    "admin": "admin",
    "client": "client",
    "pipeline": "pipeline",
    "rehearse": "rehearse",
    "tokens": "tokens",
}


@contextlib.contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" (see '{error.ctx.command_path} --help')" if error.ctx else ""
        raise click.UsageError(one_line(error.format_message()) + hint) from None
    except (TurnoutError, InvalidName) as error:
        raise click.ClickException(one_line(str(error))) from None
    except ModuleNotFoundError as error:
        raise click.ClickException(_how_to_install(error)) from None


def _how_to_install(error: ModuleNotFoundError) -> str:
    """The distribution `turnout-spark` has this command, but neither PySpark nor the broker's libraries."""
    if error.name in ("pyspark", "py4j"):
        return (
            f"Python cannot find {error.name}. Put $SPARK_HOME/python and $SPARK_HOME/python/lib/py4j-*.zip on "
            "PYTHONPATH, or install pyspark"
        )
    return f"this command needs {error.name}, which is not installed. Install turnout, not only turnout-spark"


def _stand_in(name: str, error: ModuleNotFoundError) -> click.Command:
    """It fails when it is run, so that `--help` can list the other commands."""

    @click.command(name, help="Not installed.", add_help_option=False)
    @click.argument("arguments", nargs=-1)
    def command(arguments: object) -> None:
        raise error

    command.ignore_unknown_options = True
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        try:
            command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        except ModuleNotFoundError as error:
            return _stand_in(cmd_name, error)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if _MODULES.get(args[0]) == "serve":
            hangup.defer()  # Before the imports, which are much of a broker's start.
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_in_one_line():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _errors_in_one_line():
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]}, epilog=example("standalone"))
@click.version_option(__version__, message="Turnout %(version)s")
def main() -> None:
    """A message broker for Apache Pulsar clients whose topics can be moved while in use."""
