"""The verbs of `namespaces` and `topics` that grant and revoke."""

import functools
from collections.abc import Callable
from typing import Final, get_args

from turnout.auth.grants import Action, SubscriptionMode
from turnout.cli import flag_types
from turnout.cli.verb_flags import SUBSCRIPTION, required
from turnout.cli.verbs import Verb, on_namespace, on_topic
from turnout.protocol.names import check_free_name


def _actions(text: str) -> list[str]:
    actions = [each.strip().lower() for each in text.split(",")]
    if not set(actions) <= set(get_args(Action)):
        raise ValueError(f"{text!r} is not produce, consume or produce,consume")
    return actions


_ROLE: Final = required(
    "-r --role",
    flag_types.ValueType("role", functools.partial(check_free_name, "role")),
    "The role.",
    "shop",
)
_ACTIONS: Final = required(
    "-a --actions body",
    flag_types.ValueType("a,b", _actions),
    "produce, consume or both.",
    "produce,consume",
)


def _lines(grants: dict[str, list[str]]) -> list[str]:
    return [f"{name}    [{', '.join(granted)}]" for name, granted in sorted(grants.items())]


def _verbs(verb: Callable[..., Verb]) -> list[Verb]:
    return [
        verb("permissions", "Show what each role may do.", "GET /permissions", show=_lines),
        verb("grant-permission", "Set what a role may do.", "POST /permissions/{role}", [_ROLE, _ACTIONS]),
        verb(
            "revoke-permission",
            "Take a role's grant away, and close what it had opened.",
            "DELETE /permissions/{role}",
            [_ROLE],
        ),
    ]


TOPIC_VERBS: Final = _verbs(on_topic)
NAMESPACE_VERBS: Final = [
    *_verbs(on_namespace),
    on_namespace(
        "subscription-permission",
        "Show the subscriptions that only certain roles may use.",
        "GET /permissions/subscription",
        show=_lines,
    ),
    on_namespace(
        "grant-subscription-permission",
        "Let only these roles use a subscription.",
        "POST /permissions/subscription/{subscription}",
        [SUBSCRIPTION, required("-rs --roles body", flag_types.NAMES, "The roles.", "shop,audit")],
    ),
    on_namespace(
        "revoke-subscription-permission",
        "Take a role off a subscription. Without any, it is open to all who may consume.",
        "DELETE /permissions/{subscription}/{role}",
        [SUBSCRIPTION, _ROLE],
    ),
    on_namespace(
        "get-subscription-auth-mode",
        "Show whether a subscription's name must start with its role.",
        "GET /subscriptionAuthMode",
    ),
    on_namespace(
        "set-subscription-auth-mode",
        "With Prefix, a subscription's name must start with its role.",
        "POST /subscriptionAuthMode",
        [required("-m --subscription-auth-mode body", flag_types.one_of(SubscriptionMode), "The rule.", "Prefix")],
    ),
]
