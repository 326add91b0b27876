"""The policies that a topic takes along to a cluster whose namespace or brokers would apply others.

A migration and a restore both make those the topic's own, so that neither changes what governs other topics.
"""

from collections.abc import Mapping
from typing import Any, Final

from turnout.config.settings import Settings
from turnout.model import offload_policies
from turnout.model.effective_clusters import REPLICATION
from turnout.model.policy_table import POLICIES, Policy

INACTIVE_TOPICS: Final = "inactive_topic_policies"
GUARDING_DATA: Final = {
    "retention_policies": "retention",
    "message_ttl_in_seconds": "TTL",
    "deduplicationEnabled": "deduplication",
    "subscription_expiration_time_minutes": "subscription expiry",
    INACTIVE_TOPICS: "policy for inactive topics",
}
"""Policies whose change would delete history or store resends twice, each with its name in messages."""


def with_inherited(
    own: Mapping[str, Any],
    settings: Settings,
    *,
    there: Mapping[str, Any],
    here: Mapping[str, Any],
    defaults_there: Mapping[str, Any] | None = None,
    defaults_here: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A topic's own policies, and those that it inherited from the namespace `there` and would not inherit `here`.

    The brokers' defaults count only for the policies that they are given for.
    """

    def in_force(policy: Policy, namespace: Mapping[str, Any], defaults: Mapping[str, Any] | None) -> Any:
        value = policy.set_by(namespace, settings)
        return (defaults or {}).get(policy.key) if value is None else value

    inherited = {}
    if there.get(REPLICATION) not in (None, here.get(REPLICATION)):
        inherited[REPLICATION] = there[REPLICATION]
    for policy in (policy for policy in POLICIES if policy.topic_route):
        if (value := in_force(policy, there, defaults_there)) not in (None, in_force(policy, here, defaults_here)):
            inherited[policy.topic_key] = value
    policies = inherited | dict(own)
    if (offload := offload_policies.set_by(there)) and offload != offload_policies.set_by(here):
        policies[offload_policies.KEY] = offload_policies.set_by(own, there)
    return policies
