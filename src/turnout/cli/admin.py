"""`turnout admin`."""

from typing import Final

import click

from turnout.cli import credentials
from turnout.cli.groups import GROUPS
from turnout.cli.health import health
from turnout.cli.next_steps import for_same_cluster
from turnout.cli.terminal_text import example
from turnout.cli.verbs import AdminSession
from turnout.client.admin import AdminClient
from turnout.client.credentials import Credentials
from turnout.errors import BadRequest, TurnoutError

_CALL_OTHER_CLUSTERS: Final = ("migrations", "namespaces", "takeover")
"""An error of these groups may come from a second cluster, and its commands are then meant for that one."""


class _AdminGroup(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except TurnoutError as error:
            if ctx.invoked_subcommand in _CALL_OTHER_CLUSTERS:
                raise
            raise TurnoutError(*for_same_cluster([str(error)])) from error


@click.group(
    cls=_AdminGroup,
    commands=[*GROUPS, health],
    epilog=example("admin --admin-url http://localhost:8080 topics list public/default"),
)
@click.option(
    "--admin-url",
    metavar="URL",
    default="http://localhost:8080",
    envvar="TURNOUT_ADMIN_URL",
    show_default=True,
    show_envvar=True,
    help="Any broker's web address.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the answer as one line of JSON.")
@credentials.options()
@click.pass_context
def admin(ctx: click.Context, admin_url: str, as_json: bool, credentials: Credentials) -> None:
    """Administer a cluster, with pulsar-admin's groups, verbs and flags."""
    try:
        ctx.obj = AdminSession(AdminClient(admin_url, credentials=credentials), as_json)
    except BadRequest as error:
        raise click.UsageError(str(error)) from None
