"""The verbs for the properties of topics and of namespaces."""

from typing import Final

from turnout.cli import flag_types
from turnout.cli.verb_flags import pairs, required
from turnout.cli.verbs import on_namespace, on_topic

_KEY: Final = required("-k --key", flag_types.TEXT, "The property.", "team")
_KEY_IN_QUERY: Final = required("-k --key", flag_types.TEXT, "The property.", "team", query="key")

TOPIC_VERBS: Final = (
    on_topic("get-properties", "Show a topic's properties.", "GET /properties"),
    on_topic(
        "update-properties",
        "Add or change properties.",
        "PUT /properties",
        [pairs("-p --property body", "May be repeated.", "team=billing", required=True)],
    ),
    on_topic("remove-properties", "Remove a property.", "DELETE /properties", [_KEY_IN_QUERY]),
)

NAMESPACE_VERBS: Final = (
    on_namespace("get-properties", "Show a namespace's properties.", "GET /properties"),
    on_namespace(
        "set-properties",
        "Add or change properties.",
        "PUT /properties",
        [pairs("-p --properties body", "As a=1,b=2.", "team=billing,tier=gold", required=True)],
    ),
    on_namespace("clear-properties", "Remove every property.", "DELETE /properties"),
    on_namespace("get-property", "Show one property.", "GET /property/{key}", [_KEY]),
    on_namespace(
        "set-property",
        "Add or change one property.",
        "PUT /properties",
        [_KEY, required("-v --value", flag_types.TEXT, "Its value.", "billing")],
        body=lambda a: {a.key: a.value},
    ),
    on_namespace("remove-property", "Remove one property.", "DELETE /property/{key}", [_KEY]),
)
