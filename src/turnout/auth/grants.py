"""What a namespace lets each role do, in the JSON that Pulsar keeps in the namespace's record."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, Literal, Self

import msgspec

from turnout.auth.principals import Access, RequiredPermission
from turnout.errors import BadRequest
from turnout.protocol.names import TopicName

Action = Literal["produce", "consume", "functions", "sources", "sinks", "packages"]
"""The last four open features that Turnout lacks. They are kept, for a cluster that goes back to Pulsar."""
SubscriptionMode = Literal["None", "Prefix"]

KEY: Final = "auth_policies"
MODE_KEY: Final = "subscription_auth_mode"
KEYS: Final[tuple[str, ...]] = (KEY, MODE_KEY)
_ENOUGH: Final = {Access.CLIENT: {"produce", "consume"}, Access.PRODUCER: {"produce"}, Access.CONSUMER: {"consume"}}


class Grants(msgspec.Struct):
    """The permissions that have been granted in a namespace: Pulsar's `AuthPolicies`."""

    namespace_auth: dict[str, list[str]] = {}
    """Actions by role."""
    destination_auth: dict[str, dict[str, list[str]]] = {}
    """The same, by topic."""
    subscription_auth_roles: dict[str, list[str]] = {}
    """A subscription that has roles here admits no others."""


class NamespaceAuthRules(msgspec.Struct, frozen=True):
    """The part of a namespace's JSON that decides who may produce and consume.

    The rules are those of Pulsar's `PulsarAuthorizationProvider`. Superusers and tenant admins are not its concern.
    """

    grants: Grants | None = msgspec.field(default=None, name=KEY)
    mode: SubscriptionMode | None = msgspec.field(default=None, name=MODE_KEY)

    @classmethod
    def parse(cls, namespace: Mapping[str, Any]) -> Self:
        try:
            return msgspec.convert(namespace, cls)
        except msgspec.ValidationError as error:
            raise BadRequest(f"invalid permissions: {error}") from None

    def why_denied(self, role: str, need: RequiredPermission, *, wildcards: bool) -> str | None:
        """Why the role may not, or None if it may."""
        grants, enough = self.grants or Grants(), _ENOUGH[need.access]
        if not any(enough.intersection(each) for each in _actions(grants, role, need.topic, wildcards)):
            return f"it has no {' or '.join(sorted(enough, reverse=True))} permission on {need.topic or need.namespace}"
        if need.subscription is not None:
            if (roles := grants.subscription_auth_roles.get(need.subscription)) and role not in roles:
                return f"the subscription {need.subscription[:100]!r} is granted to other roles"
            if self.mode == "Prefix" and not need.subscription.startswith(role):
                return f"in {need.namespace}, a subscription's name must start with its role"
        return None


def as_stored(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks what a new namespace brings under `KEYS`. Go's admin client sends null for an empty map."""
    if isinstance(maps := given.get(KEY), dict):
        given = {**given, KEY: {name: value for name, value in maps.items() if value is not None}}
    stored = {key: value for key, value in given.items() if value is not None}
    NamespaceAuthRules.parse(stored)
    return stored


def levels(grants: Grants, topic: TopicName | None) -> list[dict[str, list[str]]]:
    """A partition has its namespace's grants, its topic's and its own."""
    names = dict.fromkeys((topic.base, topic)) if topic else ()
    return [grants.namespace_auth, *(grants.destination_auth.get(str(name), {}) for name in names)]


def _actions(grants: Grants, role: str, topic: TopicName | None, wildcards: bool) -> Iterator[list[str]]:
    for level in levels(grants, topic):
        yield level.get(role, [])
        for pattern, actions in level.items() if wildcards else ():
            if (pattern.endswith("*") and role.startswith(pattern[:-1])) or (
                pattern.startswith("*") and role.endswith(pattern[1:])
            ):
                yield actions
