"""Where the code keeps each thing that is pinned. After a rename, change the right side and never the left."""

from pkgutil import resolve_name

OWNER_CALL = "turnout.moves.owner_calls:RpcMethod"
VERSIONED = "turnout.model.records:TurnoutRecord"
RECORD_CODEC = "turnout.model.records"
STORED_PROTO = "turnout.protocol.pb.stored_pb2"

JSON_RECORDS = {
    # In the metadata store. A drained broker, and a deletion of the first release, are marked by a record that holds
    # only its format.
    "marker": VERSIONED,
    "store": "turnout.cluster.stores:StoreRecord",
    "broker": "turnout.cluster.membership:BrokerInfo",
    "leader": "turnout.cluster.membership:_Leader",
    "bundle-owner": "turnout.cluster.claims:BundleOwnership",
    "topic-policies": "turnout.cluster.policy_store:_TopicPolicies",
    "storage-cluster": "turnout.cluster.storage_registry:StorageCluster",
    "active-storage": "turnout.cluster.storage_registry:ActiveStorage",
    "switch": "turnout.moves.switch.record:SwitchRecord",
    "switch-progress": "turnout.moves.switch.progress:SwitchProgress",
    "switch-copy": "turnout.moves.switch.copies:CopyRecord",
    "outage": "turnout.moves.switch.outage:Outage",
    "reserved-ids": "turnout.moves.switch.reserved_ids:_Stored",
    "migration": "turnout.moves.migration.record:Migration",
    "migration-progress": "turnout.moves.migration.record:MigrationProgress",
    "topic-whereabouts": "turnout.cluster.whereabouts:TopicMigration",
    "scope-whereabouts": "turnout.cluster.whereabouts:ScopeRedirects",
    "passage": "turnout.model.passage:MigrationMarker",
    "queued-deletion": "turnout.cluster.deletion_rule:QueuedDeletion",
    "failed-read": "turnout.cluster.restamping:FailedRead",
    "incoming-migration": "turnout.moves.migration.incoming:IncomingMigration",
    "migration-links": "turnout.cluster.migration_links:StoredLinks",
    "seen-renames": "turnout.moves.migration.renames:SeenRenames",
    "exchanged-permissions": "turnout.moves.migration.permissions:_Exchanged",
    "data-folder": "turnout.cluster.data_folder:DataFolder",
    "takeover-done": "turnout.moves.takeover.start:_Done",
    "takeover-policies": "turnout.moves.takeover.topic_policies:_Imported",
    # Pulsar's records, or parts of them.
    "cluster-migration": "turnout.admin.migrations:_ClusterFlag",
    "bookie-rack": "turnout.admin.bookies:_Place",
    "failure-domain": "turnout.cluster.failure_domains:FailureDomain",
    "tenant": "turnout.admin.tenants:_Tenant",
    "tenant-admins": "turnout.cluster.permissions:_Tenant",
    "permissions": "turnout.auth.grants:NamespaceAuthRules",
    "retention": "turnout.model.policies:Retention",
    "persistence": "turnout.model.policies:Persistence",
    "auto-topic-creation": "turnout.model.policies:AutoCreation",
    "publish-rate": "turnout.model.limits:PublishRate",
    "dispatch-rate": "turnout.model.limits:DispatchRate",
    "subscribe-rate": "turnout.model.limits:SubscribeRate",
    "backlog-quota": "turnout.model.limits:BacklogQuota",
    "inactive-topics": "turnout.model.limits:InactiveTopicPolicy",
    "delayed-delivery": "turnout.model.limits:DelayedDeliveryPolicy",
    "auto-subscription-creation": "turnout.model.limits:AutoSubscription",
    # In a file store's catalog.
    "file-store": "turnout.storage.files.catalog:_Store",
    "file-ledger": "turnout.storage.files.catalog:FileLedgerMetadata",
    # Between regions.
    "subscription-report": "turnout.replication.progress:PositionReport",
    # Of Spark jobs.
    "copy-job": "turnout.model.jobs:CopyJob",
    "copy-outcome": "turnout.model.jobs:CopyOutcome",
    "stream-offset": "turnout.pipeline.following:Offset",
    "mirror-state": "turnout.pipeline.mirror.job:_State",
    "export-state": "turnout.pipeline.export:_State",
    "fingerprint-manifest": "turnout.pipeline.audit.fingerprint:Manifest",
}

PATHS = "turnout.cluster.paths"
"""Its constants are pinned by value, so they can be renamed."""

PATH_BUILDERS = {
    "namespace": lambda paths, topic: paths.namespace(topic.namespace),
    "topics": lambda paths, topic: paths.logs_of(topic.namespace, topic.persistent),
    "topic": lambda paths, topic: paths.log(topic),
    "cursor": lambda paths, topic: paths.cursor(topic, "bill/ing é"),
    "partitioned-topics": lambda paths, topic: paths.partitioned_in(topic.namespace, topic.persistent),
    "partitioned-topic": lambda paths, topic: paths.partitioned(topic),
    "schema": lambda paths, topic: paths.schema(topic),
    "topic-policies": lambda paths, topic: paths.topic_policies(topic),
    "topic-whereabouts": lambda paths, topic: paths.residence(topic),
    "cluster-migration": lambda paths, topic: paths.cluster_migration("blue"),
}


def record_class(name):
    return resolve_name(JSON_RECORDS[name])
