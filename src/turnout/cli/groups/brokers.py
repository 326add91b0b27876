"""`turnout admin brokers`: a cluster's brokers, their settings, and draining them."""

from collections.abc import Iterator
from typing import Any, Final

from turnout.cli import flag_types, terminal_text
from turnout.cli.next_steps import confirming
from turnout.cli.verb_flags import CLUSTER, argument, required
from turnout.cli.verbs import Verb

_BROKER: Final = argument("broker", flag_types.BROKER, "broker-1:8080")


def _not_empty(text: str) -> str:
    if not text.strip(". "):  # In a path, such a segment would name another route.
        raise ValueError("it cannot be empty")
    return text


_NOT_EMPTY: Final = flag_types.ValueType("text", _not_empty)
_SETTING: Final = required("-c --config", _NOT_EMPTY, "The setting's key, as in broker.conf.", "logLevel")


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    if rows := [[each["bundle"], each["source"], each["destination"], each["reason"]] for each in plan["transfers"]]:
        yield from terminal_text.table(("BUNDLE", "FROM", "TO", "REASON"), rows)
    if plan["reason"]:
        yield plan["reason"]


VERBS: Final = (
    Verb(
        "list",
        "List the live brokers.",
        lambda a: "GET /brokers/{cluster}" if a.cluster else "GET /brokers",
        [argument("cluster", flag_types.name("cluster"), "", required=False)],
    ),
    Verb("leader-broker", "Show the broker that leads.", "GET /brokers/leaderBroker"),
    Verb(
        "namespaces",
        "Show the bundles that a broker owns.",
        "GET /brokers/{cluster}/{broker}/ownedNamespaces",
        [CLUSTER, required("-u --url broker", flag_types.BROKER, "The broker.", "broker-1:8080")],
    ),
    Verb("healthcheck", "Check that the broker can use its metadata and its storage.", "GET /brokers/health"),
    Verb("get-runtime-config", "Show the broker's settings, but for secrets.", "GET /brokers/configuration/runtime"),
    Verb(
        "list-dynamic-config",
        "List the settings that can be changed for all brokers while they run.",
        "GET /brokers/configuration",
    ),
    Verb(
        "get-all-dynamic-config", "Show the dynamic settings that have been set.", "GET /brokers/configuration/values"
    ),
    Verb(
        "update-dynamic-config",
        "Change a setting on all brokers, with no restart.",
        "POST /brokers/configuration/{config}/{value}",
        [_SETTING, required("-v --value", _NOT_EMPTY, "Its new value.", "debug")],
    ),
    Verb(
        "delete-dynamic-config",
        "Delete a dynamic setting, so that each broker goes back to the value in its settings file.",
        "DELETE /brokers/configuration/{config}",
        [_SETTING],
    ),
    Verb("get-internal-config", "Show where metadata and ledgers are.", "GET /brokers/internal-configuration"),
    Verb("backlog-quota-check", "Apply backlog quotas now.", "GET /brokers/backlog-quota-check"),
    Verb("version", "Show the broker's version.", "GET /brokers/version"),
    Verb("stats", "Show a broker's topics, rates and replication links.", "GET /brokers/{broker}/stats", [_BROKER]),
    Verb(
        "drain",
        "Move every bundle off a broker, and keep them off.",
        "POST /brokers/{broker}/drain",
        [_BROKER],
        run=confirming(
            lambda a: (
                f"Broker {a.broker} is drained. It owns no bundle, and takes none while another broker can, "
                f"until you run `turnout admin brokers undrain {a.broker}`."
            )
        ),
    ),
    Verb(
        "undrain",
        "Let a drained broker take bundles again.",
        "POST /brokers/{broker}/undrain",
        [_BROKER],
        run=confirming(lambda a: f"Broker {a.broker} can take bundles again, as they are assigned or balanced."),
    ),
    Verb(
        "forget",
        "Stop reporting a broker that has died and is not coming back.",
        "POST /brokers/{broker}/forget",
        [_BROKER],
        run=confirming(lambda a: f"Broker {a.broker} is no longer reported as dead."),
    ),
    Verb("balance-plan", "Show what the balancer would move, and why.", "GET /brokers/balance-plan", show=_plan_lines),
)
