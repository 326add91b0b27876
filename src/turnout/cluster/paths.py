"""Where each record lives. Pulsar's paths where it has one; Turnout's own are under /turnout."""

from typing import Final

from turnout.protocol.names import NamespaceName, TopicName, encode_segment

CLUSTERS: Final = "/admin/clusters"
TENANTS: Final = "/admin/policies"
PARTITIONED: Final = "/admin/partitioned-topics"
LOCAL_POLICIES: Final = "/admin/local-policies"
DYNAMIC_SETTINGS: Final = "/admin/configuration"
LOGS: Final = "/managed-ledgers"
SCHEMAS: Final = "/schemas"

STORAGE_CLUSTERS: Final = "/admin/bookie-clusters/clusters"
ACTIVE_STORAGE: Final = "/admin/bookie-clusters/active"
VISIBLE_IDS: Final = "/admin/bookie-clusters/next-visible-id"
DELETION_QUEUE: Final = "/admin/bookie-clusters/doomed"
SWITCH: Final = "/admin/bookie-clusters/switch"
SWITCH_PROGRESS: Final = "/admin/bookie-clusters/progress"
OUTAGE: Final = "/admin/bookie-clusters/outage"
UNREADABLE: Final = "/admin/bookie-clusters/unreadable"
COPIES: Final = "/admin/bookie-clusters/copies"
FAILED_READS: Final = "/admin/bookie-clusters/failed-reads"
STORAGE_ARRIVALS: Final = "/admin/bookie-clusters/arrivals"
RESERVED_IDS: Final = "/admin/bookie-clusters/reserved-ids"
DELETION_HOLDS: Final = "/admin/bookie-clusters/deletion-holds"
OFFLOAD_REQUESTS: Final = "/admin/bookie-clusters/offload-requests"
OFFLOAD_PROGRESS: Final = "/admin/bookie-clusters/offload-progress"
OFFLOAD_FAILURES: Final = "/admin/bookie-clusters/offload-failures"

STORE: Final = "/turnout/store"
DATA_FOLDER: Final = "/turnout/data-folder"
BROKERS: Final = "/turnout/brokers"
STARTED_BROKERS: Final = "/turnout/started-brokers"
LEADER: Final = "/turnout/leader"
MIGRATIONS: Final = "/turnout/migrations"
MIGRATION_PROGRESS: Final = "/turnout/migration-progress"
INCOMING_MIGRATIONS: Final = "/turnout/incoming-migrations"
MIGRATION_LINKS: Final = "/turnout/migration-links"
RENAMES: Final = "/turnout/renames"
EXCHANGED_PERMISSIONS: Final = "/turnout/exchanged-permissions"
TOPIC_LOCATIONS: Final = "/turnout/whereabouts/topics"
SCOPES: Final = "/turnout/whereabouts/scopes"
CONFIGURATION_ID: Final = "/turnout/configuration-id"
DRAINED: Final = "/turnout/drained"
OWNERS: Final = "/turnout/owners"
NON_PERSISTENT: Final = "/turnout/non-persistent"
TOPIC_POLICIES: Final = "/turnout/topic-policies"
BACKUPS: Final = "/turnout/backups"
RESTORES: Final = "/turnout/restores"
RESTORING_TOPICS: Final = "/turnout/restoring-topics"
TAKEOVER: Final = "/turnout/takeover"
IMPORTED_POLICIES: Final = f"{TAKEOVER}/policies"
POLICY_IMPORTS: Final = f"{TAKEOVER}/policy-imports"
TRANSACTIONS: Final = f"{TAKEOVER}/transactions"


def namespace(name: NamespaceName) -> str:
    return f"{TENANTS}/{name}"


def logs_of(name: NamespaceName, persistent: bool = True) -> str:
    """A non-persistent topic's record is empty, and says only that it exists."""
    return f"{LOGS}/{name}/persistent" if persistent else f"{NON_PERSISTENT}/{name}"


def log(topic: TopicName) -> str:
    return f"{logs_of(topic.namespace, topic.persistent)}/{topic.encoded}"


def cursor(topic: TopicName, name: str) -> str:
    return f"{log(topic)}/{encode_segment(name)}"


def partitioned_in(name: NamespaceName, persistent: bool = True) -> str:
    return f"{PARTITIONED}/{name}/{'persistent' if persistent else 'non-persistent'}"


def partitioned(topic: TopicName) -> str:
    return f"{partitioned_in(topic.namespace, topic.persistent)}/{topic.encoded}"


def schema(topic: TopicName) -> str:
    return f"{SCHEMAS}/{topic.namespace}/{topic.base.encoded}"


def topic_policies(topic: TopicName) -> str:
    return f"{TOPIC_POLICIES}/{topic.namespace}/{topic.base.encoded}"


def transactions(topic: TopicName) -> str:
    return f"{TRANSACTIONS}/{topic.namespace}/{topic.encoded}"


def restoring_topic(topic: TopicName) -> str:
    return f"{RESTORING_TOPICS}/{topic.namespace}/{topic.base.encoded}"


def topic_location(topic: TopicName) -> str:
    """A non-persistent topic never has one, since it does not migrate."""
    root = TOPIC_LOCATIONS if topic.persistent else f"{NON_PERSISTENT}-residences"
    return f"{root}/{topic.namespace}/{topic.base.encoded}"


def cluster_migration(cluster: str) -> str:
    return f"/turnout/cluster-migration/{cluster}"
