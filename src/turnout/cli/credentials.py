"""The flags of every command that connects. A secret comes from a file, since anyone can see a command line."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from turnout.client.credentials import Credentials
from turnout.model.errors import BadSettings

Command = Callable[..., Any]


def options(end: str = "") -> Callable[[Command], Command]:
    """Adds the flags, and passes what they come to as `credentials`.

    `options("target")` adds their `--target-` twins, as `target_credentials`. The two ends share nothing.
    """
    flag, name = (f"--{end}-", f"{end}_") if end else ("--", "")

    def option(words: str, **settings: Any) -> Callable[[Command], Command]:
        variable = f"TURNOUT_{name}{words}".upper().replace("-", "_")
        return click.option(flag + words, envvar=variable, **settings)

    flags = [
        option("auth-plugin", metavar="NAME", help="token, basic or tls, or Pulsar's class for one."),
        option("auth-params", metavar="file:PATH", help="Holds the token, user:password, or certificate and key."),
        option("tls-trust-cert-path", metavar="PATH", help="The authorities to trust, in place of the system's."),
        option("tls-allow-insecure", is_flag=True, help="Accept any certificate."),
        click.option(
            f"{flag}tls-enable-hostname-verification/{flag}tls-disable-hostname-verification",
            f"{name}verifies_hostnames",
            default=True,
            help="Whether a certificate must name the host.",
        ),
    ]
    names = ("auth_plugin", "auth_params", "tls_trust_cert_path", "tls_allow_insecure", "verifies_hostnames")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_credentials(*arguments: Any, **values: Any) -> Any:
            values[f"{name}credentials"] = _read(flag, *(values.pop(name + each) for each in names))
            return command(*arguments, **values)

        decorated: Command = with_credentials
        for add in reversed(flags):
            decorated = add(decorated)
        return decorated

    return decorate


def _read(
    flag: str, plugin: str | None, params: str | None, trust_path: str | None, insecure: bool, verifies_hostnames: bool
) -> Credentials:
    if bool(plugin) != bool(params):
        raise click.UsageError(f"{flag}auth-plugin and {flag}auth-params go together")
    trust_path = os.path.abspath(trust_path) if trust_path else ""
    trusting = Credentials(trust_path=trust_path, insecure=insecure, verifies_hostnames=verifies_hostnames)
    try:
        credentials = trusting.logging_in(plugin or "", params or "")
        if credentials.parameters and not credentials.parameters.startswith("file:"):
            raise click.UsageError(f"{flag}auth-params must be file:PATH, because others can see a command line")
        return credentials.checked()
    except BadSettings as error:
        raise click.UsageError(str(error)) from None


plugin_option = click.option("--auth-plugin", metavar="NAME", help="`token`, or Pulsar's AuthenticationToken.")
params_option = click.option("--auth-params", metavar="file:PATH", help="The file that holds the token.")


def read_token(plugin: str | None, params: str | None) -> str | None:
    return _read("--", plugin, params, None, False, True).proof().decode() or None
