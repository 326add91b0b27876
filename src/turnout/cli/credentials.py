"""The flags of every command that connects. A secret comes from a file, since anyone can see a command line."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from turnout.client.credentials import Credentials
from turnout.errors import BadSettings

Command = Callable[..., Any]


def flags(end: str = "") -> list[click.Option]:
    """With `end`, such as `target`, their twins for a command's other end. The two ends share nothing."""
    flag, name = _prefixes(end)

    def option(words: str, **settings: Any) -> click.Option:
        return click.Option([flag + words], envvar=f"TURNOUT_{name}{words}".upper().replace("-", "_"), **settings)

    checks = f"{flag}tls-enable-hostname-verification/{flag}tls-disable-hostname-verification"
    return [
        option("auth-plugin", metavar="NAME", help="token, basic or tls, or Pulsar's class for one."),
        option(
            "auth-params", metavar="file:PATH", help="A file with the token, user:password, or certificate and key."
        ),
        option(
            "tls-trust-cert-path",
            metavar="PATH",
            help="The certificate authorities to trust, in place of the system's.",
        ),
        option("tls-allow-insecure", is_flag=True, help="Accept any certificate."),
        click.Option([checks, f"{name}checks_host"], default=True, help="Whether a certificate must name the host."),
    ]


def taken_from(values: dict[str, Any], end: str = "") -> Credentials:
    """Removes the flags' values, and returns what they come to."""
    flag, _ = _prefixes(end)
    plugin, params, trust_path, insecure, checks_host = (values.pop(str(each.name)) for each in flags(end))
    if bool(plugin) != bool(params):
        raise click.UsageError(f"{flag}auth-plugin and {flag}auth-params go together")
    trust_path = os.path.abspath(trust_path) if trust_path else ""
    trusting = Credentials(trust_path=trust_path, insecure=insecure, verifies_hostnames=checks_host)
    try:
        credentials = trusting.logging_in(plugin or "", params or "")
        if credentials.parameters and not credentials.parameters.startswith("file:"):
            raise click.UsageError(f"{flag}auth-params must be file:PATH, because others can see a command line")
        return credentials.checked()
    except BadSettings as error:
        raise click.UsageError(str(error)) from None


def options(end: str = "") -> Callable[[Command], Command]:
    """Adds the flags to a command, which gets `credentials`, or with `end` such as `target_credentials`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_credentials(*arguments: Any, **values: Any) -> Any:
            values[f"{_prefixes(end)[1]}credentials"] = taken_from(values, end)
            return command(*arguments, **values)

        # Where Click's own decorators gather a function's flags, last first.
        vars(with_credentials).setdefault("__click_params__", []).extend(reversed(flags(end)))
        return with_credentials

    return decorate


def _prefixes(end: str) -> tuple[str, str]:
    return (f"--{end}-", f"{end}_") if end else ("--", "")
