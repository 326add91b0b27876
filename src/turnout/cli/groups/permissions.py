"""The verbs of `namespaces` and `topics` that grant and revoke."""

import functools
from typing import Final, get_args

import click

from turnout.auth.grants import Action, SubscriptionMode
from turnout.cli import value_types
from turnout.cli.params import NAMESPACE, SUBSCRIPTION, TOPIC, required
from turnout.cli.verbs import Verb
from turnout.protocol.names import check_free_name


def _actions(text: str) -> list[str]:
    actions = [each.strip().lower() for each in text.split(",")]
    if not set(actions) <= set(get_args(Action)):
        raise ValueError(f"{text!r} is not produce, consume or produce,consume")
    return actions


_ROLE: Final = required(
    "-r --role",
    value_types.ValueType("role", functools.partial(check_free_name, "role")),
    "The role.",
    "shop",
)
_ACTIONS: Final = required(
    "-a --actions",
    value_types.ValueType("a,b", _actions),
    "produce, consume or both.",
    "produce,consume",
)
_ON_NAMESPACE: Final = "/namespaces/{namespace}"


def _lines(grants: dict[str, list[str]]) -> list[str]:
    return [f"{name}    [{', '.join(granted)}]" for name, granted in sorted(grants.items())]


def _verbs(target: click.Argument, path: str) -> list[Verb]:
    return [
        Verb("permissions", "Show what each role may do.", f"GET {path}/permissions", [target], show=_lines),
        Verb(
            "grant-permission",
            "Set what a role may do.",
            f"POST {path}/permissions/{{role}}",
            [target, _ROLE, _ACTIONS],
            body=lambda args: args.actions,
        ),
        Verb(
            "revoke-permission",
            "Take a role's grant away, and close what it had opened.",
            f"DELETE {path}/permissions/{{role}}",
            [target, _ROLE],
        ),
    ]


TOPIC_VERBS: Final = _verbs(TOPIC, "/persistent/{topic}")
NAMESPACE_VERBS: Final = [
    *_verbs(NAMESPACE, _ON_NAMESPACE),
    Verb(
        "subscription-permission",
        "Show the subscriptions that are kept for certain roles.",
        f"GET {_ON_NAMESPACE}/permissions/subscription",
        [NAMESPACE],
        show=_lines,
    ),
    Verb(
        "grant-subscription-permission",
        "Keep a subscription for these roles.",
        f"POST {_ON_NAMESPACE}/permissions/subscription/{{subscription}}",
        [NAMESPACE, SUBSCRIPTION, required("-rs --roles roles", value_types.NAMES, "The roles.", "shop,audit")],
        body=lambda args: args.roles,
    ),
    Verb(
        "revoke-subscription-permission",
        "Take a role off a subscription. Without any, it is open to all who may consume.",
        f"DELETE {_ON_NAMESPACE}/permissions/{{subscription}}/{{role}}",
        [NAMESPACE, SUBSCRIPTION, _ROLE],
    ),
    Verb(
        "get-subscription-auth-mode",
        "Show whether a subscription's name must start with its role.",
        f"GET {_ON_NAMESPACE}/subscriptionAuthMode",
        [NAMESPACE],
    ),
    Verb(
        "set-subscription-auth-mode",
        "With Prefix, a subscription's name must start with its role.",
        f"POST {_ON_NAMESPACE}/subscriptionAuthMode",
        [
            NAMESPACE,
            required(
                "-m --subscription-auth-mode mode",
                click.Choice(get_args(SubscriptionMode)),
                "The rule.",
                "Prefix",
            ),
        ],
        body=lambda args: args.mode,
    ),
]
