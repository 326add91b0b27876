"""`--auth-plugin` and `--auth-params`. A secret comes from a file, since anyone can see a command line."""

import re
from pathlib import Path
from typing import Final

import click

_TOKEN_PLUGINS: Final = ("org.apache.pulsar.client.impl.auth.AuthenticationToken", "AuthenticationToken", "token")

plugin_option: Final = click.option("--auth-plugin", metavar="NAME", help="`token`, or Pulsar's AuthenticationToken.")
params_option: Final = click.option("--auth-params", metavar="file:PATH", help="The file that holds the token.")


def read_token(plugin: str | None, params: str | None) -> str | None:
    if plugin is None and params is None:
        return None
    if plugin is None or params is None:
        raise click.UsageError("--auth-plugin and --auth-params go together")
    if plugin not in _TOKEN_PLUGINS:
        raise click.UsageError(f"the plugin {plugin!r} is not supported: only tokens are. Use --auth-plugin token")
    if not params.startswith("file:"):
        raise click.UsageError("--auth-params must be file:PATH, because others can see a command line")
    path = Path(params.removeprefix("file:").removeprefix("//"))
    try:
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise click.UsageError(f"cannot read the token in {path}: {error.strerror}") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise click.UsageError(f"{path} does not hold a token: expected one word of ASCII")
    return token
