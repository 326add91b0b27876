"""Blue's ledger ids, policies, settings and schemas in green's terms. No I/O."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from turnout.auth import grants
from turnout.cluster.resources import Json
from turnout.cluster.topic_locations import renamed
from turnout.config.settings import FIELDS_BY_KEY, Settings
from turnout.errors import BadRequest
from turnout.model import offload_policies
from turnout.model.effective_clusters import ALLOWED, REPLICATION
from turnout.model.policy_table import BY_CLUSTER, FORMER_DISPATCH_RATE, POLICIES, unenforced
from turnout.schemas.definition import Schema
from turnout.schemas.registry import RegisteredSchema

ID_MARGIN: Final = 2**40
"""Blue goes on issuing ids until its last topic has moved. At 1,000 ledgers a second, this lasts for 17 years."""

_STATE_KEYS: Final = ("migrated", "deleted")
_COMPARED_SETTINGS: Final = (
    *("authenticationEnabled", "authorizationEnabled", "encryptionRequireOnProducer", "maxMessageSize"),
    *("brokerDeduplicationEnabled", "defaultRetentionTimeInMinutes", "defaultRetentionSizeInMB"),
    *("ttlDurationDefaultInSeconds", "subscriptionExpirationTimeMinutes", "brokerServiceCompactionThresholdInBytes"),
    *("schemaCompatibilityStrategy", "isSchemaValidationEnforced", "allowAutoTopicCreation"),
    *("authorizationAllowWildcardsMatching", "anonymousUserRole", "superUserRoles", "proxyRoles"),
    *("allowAutoSubscriptionCreation", "brokerDeleteInactiveTopicsEnabled", "backlogQuotaDefaultRetentionPolicy"),
    *("backlogQuotaDefaultLimitBytes", "backlogQuotaDefaultLimitGB", "backlogQuotaDefaultLimitSecond"),
)
"""Those that decide who is admitted, and which messages are kept."""


def first_green_id(highest_on_blue: int) -> int:
    """At least `ID_MARGIN` higher. It is a multiple of that, so a repeated command does not lift the ids again."""
    return (max(highest_on_blue, 0) // ID_MARGIN + 2) * ID_MARGIN


def namespace_policies(record: Json, blue: str, green: str) -> tuple[Json, list[str]]:
    """The namespace's record for green, and the keys that are left out because green would not enforce them."""
    given = {key: value for key, value in record.items() if value is not None and key not in _STATE_KEYS}
    given = offload_policies.without_credentials(given)
    rules = grants.as_stored({key: given.pop(key) for key in grants.KEYS if key in given})
    try:
        rates = {key: msgspec.convert(given.pop(key, {}), Json) for key in (*BY_CLUSTER, FORMER_DISPATCH_RATE)}
        msgspec.convert([given.get(key, []) for key in (REPLICATION, ALLOWED)], list[list[str]])
    except msgspec.ValidationError as error:
        raise BadRequest(f"invalid policies of a namespace: {error}") from None
    rates["topicDispatchRate"] = rates.pop(FORMER_DISPATCH_RATE) | rates["topicDispatchRate"]
    given |= rates
    lacking = unenforced(given)
    kept = renamed({key: value for key, value in given.items() if key not in lacking}, blue, green)
    for key in BY_CLUSTER if blue != green else ():
        kept[key] = {name: rate for name, rate in kept.get(key, {}).items() if name != blue}
    return kept | rules | {REPLICATION: kept.get(REPLICATION) or [green]}, sorted(lacking)


def differing_policies(wanted: Json, present: Json, settings: Settings) -> list[str]:
    """The keys for which two records of a namespace ask for different things."""
    keys = {each.key for each in POLICIES if each.set_by(wanted, settings) != each.set_by(present, settings)}
    if offload_policies.set_by(wanted) != offload_policies.set_by(present):
        keys.add(offload_policies.KEY)
    ours, theirs = (grants.NamespaceAuthRules.parse(each).grants or grants.Grants() for each in (present, wanted))
    if ours != theirs:
        keys.add(grants.KEY)
    if {*wanted[REPLICATION]} != {*(present.get(REPLICATION) or ())}:
        keys.add(REPLICATION)
    return sorted(keys)


def setting_warnings(blue: Mapping[str, str], settings: Settings) -> list[str]:
    """`blue` is a Pulsar broker's configuration."""
    found = []
    if blue.get("clusterMigrationCheckDurationSeconds") == "0":
        found.append(
            "clusterMigrationCheckDurationSeconds is 0 on the source, so Pulsar will not move a topic that is in use. "
            "Set it there, and restart Pulsar's brokers before you start the migration"
        )
    if blue.get("clusterMigrationAutoResourceCreation") != "true":
        found.append(
            "clusterMigrationAutoResourceCreation is off on the source, so this cluster will not hear of a topic, "
            "schema or subscription that is added from now on. Turn it on, or run this again just before the migration"
        )
    if blue.get("transactionCoordinatorEnabled") == "true":
        found.append("the source has transactions, and Turnout has none. Leave the namespaces that use them on Pulsar")
    for key in _COMPARED_SETTINGS:
        theirs, ours = blue.get(key), _plain(str(getattr(settings, FIELDS_BY_KEY[key].name)))
        if theirs is not None and (theirs := _plain(theirs)) != ours:
            found.append(f"the setting {key} is {theirs[:80] or 'empty'} on the source and {ours or 'empty'} here")
    return found


def _plain(value: str) -> str:
    """One spelling for a setting's value, in which a set of roles is sorted and a number has no empty fraction."""
    if value.lower() in ("true", "false"):
        return value.lower()
    return ",".join(sorted(filter(None, map(str.strip, value.removesuffix(".0").strip("[]").split(",")))))


def schema_from_admin(kind: str, text: str, properties: Mapping[str, str]) -> Schema:
    """The admin API shows a KEY_VALUE schema as `{"key": ..., "value": ...}`. Raises ValueError if it does not."""
    if kind != "KEY_VALUE":
        return Schema("NONE" if kind == "BYTES" else kind, text.encode(), properties)
    halves: dict[str, Any] = msgspec.convert(json.loads(text), dict)
    key, value = (msgspec.json.encode(half) if (half := halves.get(side)) else b"" for side in ("key", "value"))
    return Schema.key_value(key, value, properties)


def conflicting_version(blue: Sequence[RegisteredSchema], green: Sequence[RegisteredSchema]) -> int | None:
    """The first of blue's version numbers that green has used for something else, or has passed over."""
    known = {each.number: each for each in green}
    for version in blue:
        if (ours := known.get(version.number)) and (ours.is_tombstone or not ours.schema.is_same(version.schema)):
            return version.number
        if not ours and version.number < max(known, default=-1):
            return version.number
    return None
