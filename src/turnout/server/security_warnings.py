"""What an operator should know about who can reach a broker."""

from collections.abc import Iterator

from turnout.auth.csrf import is_loopback
from turnout.config.setting_field import CLOSED, listed
from turnout.config.settings import Settings


def warnings(settings: Settings) -> Iterator[str]:
    if is_loopback(settings.bind_address):
        return
    where = f"listening on {settings.bind_address}"
    open_to_all = "whoever can reach it can read, change and delete everything"
    if not settings.authentication:
        yield f"{where} without authentication: {open_to_all}. Set authenticationEnabled=true"
    elif settings.anonymous_role and (
        not settings.authorization or settings.anonymous_role in listed(settings.superusers)
    ):
        yield f"{where} with anonymousUserRole as a superuser: {open_to_all}"
    elif max(settings.port, settings.web_port) != CLOSED:
        yield f"{where} with a plain port, where credentials and messages travel in the clear. Serve only TLS ports"
