"""Whether green guards what blue guards, and still admits the clients that blue sends there."""

from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from turnout.auth.authenticator import LoginKeys
from turnout.config.setting_field import CLOSED
from turnout.config.settings import Settings


class SecurityProfile(Struct, frozen=True):
    """The settings that decide which clients a cluster admits. It holds no secret, and is sent between clusters."""

    methods: frozenset[str] = frozenset()
    anonymous_role: str = ""
    authorization: bool = False
    token_rules: str = ""
    """The first of `token_keys`, for a cluster of a release that knew only one key."""
    has_plain_port: bool = True
    token_keys: frozenset[str] = frozenset()
    """One for each key, equal where the same tokens give the same roles. They do not reveal the keys."""

    @classmethod
    def of(cls, settings: Settings, keys: LoginKeys) -> Self:
        prints = keys.tokens.fingerprints() if keys.tokens else []
        anonymous_role = settings.anonymous_role if settings.authentication else ""
        first, has_plain_port = next(iter(prints), ""), settings.port != CLOSED
        return cls(settings.methods, anonymous_role, settings.authorization, first, has_plain_port, frozenset(prints))


def blockers(blue: SecurityProfile, green: SecurityProfile) -> Iterator[str]:
    def needs(setting: str, or_else: str) -> str:
        return f"the target needs {setting}, as here, or {or_else}"

    opened, refused = "the topics would be open to more callers", "it would refuse this cluster's clients"
    if blue.has_plain_port and not green.has_plain_port:
        yield needs("a brokerServicePort without TLS", refused)
    if blue.methods and not green.methods:
        yield needs("authenticationEnabled=true", opened)
    elif green.methods and not blue.methods:
        if not green.anonymous_role:
            yield f"the target needs an anonymousUserRole, or {refused}, which have not had to log in"
    else:
        if blue.authorization and not green.authorization:
            yield needs("authorizationEnabled=true", opened)
        if green.authorization and not blue.authorization:
            yield needs("authorizationEnabled=false", f"{refused}, which have no grants")
        if missing := blue.methods - green.methods:
            yield needs(f"the authentication providers {', '.join(sorted(missing))}", refused)
        elif {blue.token_rules, *blue.token_keys} - {"", green.token_rules, *green.token_keys}:
            yield needs("the same token keys and tokenAuthClaim", refused)
        if blue.anonymous_role != green.anonymous_role:
            yield needs(f"anonymousUserRole={blue.anonymous_role}", refused if blue.anonymous_role else opened)
