"""The verbs for the properties of topics and of namespaces."""

from typing import Final

from turnout.cli import value_types
from turnout.cli.params import NAMESPACE, TOPIC, required
from turnout.cli.verbs import Verb

_PATH: Final = "/persistent/{topic}"
_NAMESPACE_PATH: Final = "/namespaces/{namespace}"
_KEY: Final = required("-k --key", value_types.TEXT, "The property.", "team")
_KEY_IN_QUERY: Final = required("-k --key", value_types.TEXT, "The property.", "team", query="key")

TOPIC_VERBS: Final = (
    Verb("get-properties", "Show a topic's properties.", f"GET {_PATH}/properties", [TOPIC]),
    Verb(
        "update-properties",
        "Add or change properties.",
        f"PUT {_PATH}/properties",
        [
            TOPIC,
            required("-p --property properties", value_types.PAIRS, "May be repeated.", "team=billing", multiple=True),
        ],
        body=lambda a: value_types.merged(a.properties),
    ),
    Verb("remove-properties", "Remove a property.", f"DELETE {_PATH}/properties", [TOPIC, _KEY_IN_QUERY]),
)

NAMESPACE_VERBS: Final = (
    Verb("get-properties", "Show a namespace's properties.", f"GET {_NAMESPACE_PATH}/properties", [NAMESPACE]),
    Verb(
        "set-properties",
        "Add or change properties.",
        f"PUT {_NAMESPACE_PATH}/properties",
        [
            NAMESPACE,
            required("-p --properties", value_types.PAIRS, "As a=1,b=2.", "team=billing,tier=gold", multiple=True),
        ],
        body=lambda a: value_types.merged(a.properties),
    ),
    Verb("clear-properties", "Remove every property.", f"DELETE {_NAMESPACE_PATH}/properties", [NAMESPACE]),
    Verb("get-property", "Show one property.", f"GET {_NAMESPACE_PATH}/property/{{key}}", [NAMESPACE, _KEY]),
    Verb(
        "set-property",
        "Add or change one property.",
        f"PUT {_NAMESPACE_PATH}/properties",
        [NAMESPACE, _KEY, required("-v --value", value_types.TEXT, "Its value.", "billing")],
        body=lambda a: {a.key: a.value},
    ),
    Verb("remove-property", "Remove one property.", f"DELETE {_NAMESPACE_PATH}/property/{{key}}", [NAMESPACE, _KEY]),
)
