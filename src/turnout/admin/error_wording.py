"""Pulsar words one fault differently from route to route, and scripts match its opening words.

An error is raised with Pulsar's usual words. This table has those that take their place on particular routes.
"""

import re
from fnmatch import fnmatchcase
from typing import Final

from turnout.admin.http.routing import ADMIN, Route

_NO_NAMESPACE: Final = r"Namespace (?:does not exist: |not found: namespace )(\S+?)(?: does not exist)?\. "
_NO_TENANT: Final = r"Tenant does not exist: '(.*)'\. "
_NO_TOPIC: Final = r"Topic not found (\S+://.*?): (?=it )"
_OUT_OF_RANGE: Final = r"invalid (\w+): (?=it must be)"
_PARTITIONED: Final = "This call on a partitioned topic is not allowed"

_OF_STORED_POLICIES: Final = (
    *("POST */retention", "POST */deduplicationSnapshotInterval", "POST */maxTopicsPerNamespace"),
    *("POST */maxSubscriptionsPerTopic", "POST */inactiveTopicPolicies", "POST */delayedDelivery"),
    "GET */replicatorDispatchRate",
)
_OF_SERVED_NAMESPACES: Final = (
    *("* */unload", "* */split", "* */clearBacklog*", "* */unsubscribe/*"),
    "* *persistent/*{topic}*",
)

_REWORDINGS: Final = (
    (("DELETE /namespaces/{tenant}/{namespace}",), _NO_NAMESPACE, r"Namespace \1 does not exist. "),
    (("POST /namespaces/*/permissions/{role}",), _NO_NAMESPACE, r"Topic's namespace does not exist: \1. "),
    (_OF_STORED_POLICIES, _NO_NAMESPACE, r"Namespace policies does not exist: there is no namespace \1. "),
    (_OF_SERVED_NAMESPACES, _NO_NAMESPACE, r"Namespace not found: namespace \1 does not exist. "),
    (("POST /tenants/*",), _NO_TENANT, r"Tenant \1 not found. "),
    (("DELETE /tenants/*",), _NO_TENANT, r"Tenant doesn't exist: '\1'. "),
    (("GET /namespaces/{tenant}",), _NO_TENANT, r"Tenant not found: '\1'. "),
    (("* */partitioned-stats", "* */partitioned-internalStats"), _NO_TOPIC, r"Partitioned Topic \1 not found: "),
    (("POST */createMissedPartitions",), _NO_TOPIC, r"Topic \1 does not exist: "),
    (("* /persistent/*", "* /non-persistent/*"), _NO_TOPIC, r"Topic \1 not found: "),
    (("GET */examinemessage",), _PARTITIONED, "Examine messages on a partitioned topic is not allowed"),
    (("GET */messageid/*",), _PARTITIONED, "Get message ID by timestamp on a partitioned topic is not allowed"),
    (("GET */position/*",), _PARTITIONED, "Peek messages on a partitioned topic is not allowed"),
    (("GET */entry/*",), _PARTITIONED, "GetMessageById is not allowed on partitioned-topic"),
    (("POST */analyzeBacklog",), _PARTITIONED, "Analyze backlog on a partitioned topic is not allowed"),
    (("PUT */backlogSize",), _PARTITIONED, "calculate backlog size is not allowed for partitioned-topic"),
    (("POST */expireMessages",), _PARTITIONED, "Expire message at position is not supported for partitioned-topic"),
    (("POST */messageTTL",), _OUT_OF_RANGE, "Invalid value for message TTL: "),
    (("POST */subscriptionExpirationTime",), _OUT_OF_RANGE, "Invalid value for subscription expiration time: "),
    (("POST *{topic}/deduplicationSnapshotInterval",), _OUT_OF_RANGE, "interval must be 0 or more: "),
    (("POST */deduplicationSnapshotInterval",), _OUT_OF_RANGE, "interval must be greater than or equal to 0: "),
    (("POST *{topic}/maxUnackedMessagesOn*",), _OUT_OF_RANGE, "maxUnackedNum must be 0 or more: "),
    (("POST *{topic}/maxProducers",), _OUT_OF_RANGE, "maxProducers must be 0 or more: "),
    (("POST *{topic}/maxConsumers",), _OUT_OF_RANGE, "maxConsumers must be 0 or more: "),
    (
        ("POST *{topic}/maxMessageSize",),
        _OUT_OF_RANGE,
        "topic-level maxMessageSize must be greater than or equal to 0: ",
    ),
    (
        ("POST *{topic}/maxConsumersPerSubscription", "POST *{topic}/compactionThreshold"),
        _OUT_OF_RANGE,
        r"Invalid value for \1: ",
    ),
    (("*",), _OUT_OF_RANGE, r"\1 must be 0 or more: "),
    (("*",), "invalid persistence: (?=Bookkeeper)", ""),
    (("*",), "invalid retention: ", "Invalid retention policy: "),
    (("*",), "invalid autoTopicCreation: ", "Invalid configuration for autoTopicCreationOverride: "),
    (("*",), r"Client is not authorized to [\w ]+: ", "Unauthorized to do this: "),
    (("*",), "(?=invalid cluster name)", "Cluster name is not valid: "),
    (("*",), "(?=invalid tenant name)", "Tenant name is not valid: "),
    (("*",), "(?=invalid namespace name)", "Namespace name is not valid: "),
    (("*",), "(?=invalid topic name)", "Topic name is not valid: "),
)
"""Patterns of routes, a pattern of the usual opening words, and Pulsar's words there. The first row that fits holds."""


def as_on_pulsar(route: Route, reason: str) -> str:
    call = f"{route.method} {route.path.removeprefix(ADMIN)}"
    for calls, usual, words in _REWORDINGS:
        if (found := re.match(usual, reason)) and any(fnmatchcase(call, pattern) for pattern in calls):
            return found.expand(words) + reason[found.end() :]
    return reason
