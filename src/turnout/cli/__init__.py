"""The `turnout` command. Each subcommand is imported only when it is used, so that a broker starts quickly."""

from importlib import import_module
from typing import Final

import click

from turnout import __version__
from turnout.model.errors import TurnoutError
from turnout.protocol.names import InvalidName

_MODULES: Final = {"standalone": "serve", "broker": "serve"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (TurnoutError, InvalidName) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="Turnout %(version)s")
def main() -> None:
    """A message broker for Apache Pulsar clients whose topics can be moved while in use."""
