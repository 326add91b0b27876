"""Where the code keeps each thing that is pinned. After a rename, change the right side and never the left."""

from pkgutil import resolve_name

OWNER_CALL = "turnout.broker.rpc:RpcMethod"
VERSIONED = "turnout.model.json_records:TurnoutRecord"
RECORD_CODEC = "turnout.model.json_records"
STORED_PROTO = "turnout.protocol.pb.stored_pb2"

JSON_RECORDS = {
    # In the metadata store. A drained broker, and a deletion of the first release, are marked by a record that holds
    # only its format.
    "marker": VERSIONED,
    "store": "turnout.cluster.metadata_stores:StoreRecord",
    "broker": "turnout.cluster.membership:BrokerInfo",
    "broker-start": "turnout.cluster.membership:BrokerStart",
    "leader": "turnout.cluster.membership:_Leader",
    "bundle-owner": "turnout.cluster.ownership.states:BundleOwnership",
    "topic-policies": "turnout.cluster.policy_store:_TopicPolicies",
    "storage-cluster": "turnout.cluster.ledgers.storage_registry:StorageCluster",
    "active-storage": "turnout.cluster.ledgers.storage_registry:ActiveStorage",
    "switch": "turnout.moves.switch.state:SwitchRecord",
    "switch-progress": "turnout.moves.switch.status:SwitchProgress",
    "switch-copy": "turnout.moves.switch.pending_copies:CopyRecord",
    "outage": "turnout.moves.switch.status:Outage",
    "reserved-ids": "turnout.moves.switch.pending_copies:_Stored",
    "migration": "turnout.moves.migration.state:Migration",
    "migration-progress": "turnout.moves.migration.state:MigrationProgress",
    "topic-whereabouts": "turnout.cluster.topic_locations:TopicLocation",
    "scope-whereabouts": "turnout.cluster.topic_locations:ScopeRedirects",
    "passage": "turnout.model.migration_types:MigrationMarker",
    "queued-deletion": "turnout.cluster.ledgers.deletion_rule:QueuedDeletion",
    "failed-read": "turnout.cluster.ledgers.listed_copy_changes:FailedRead",
    "incoming-migration": "turnout.moves.migration.target.incoming_migrations:IncomingMigration",
    "migration-links": "turnout.cluster.migration_links:StoredLinks",
    "seen-renames": "turnout.moves.migration.stale_rename_guard:SeenRenames",
    "exchanged-permissions": "turnout.moves.migration.permissions:_Exchanged",
    "data-folder": "turnout.cluster.ledgers.data_folder_copy_rules:DataFolder",
    "takeover-done": "turnout.takeover.start:_Done",
    "takeover-policies": "turnout.takeover.policy_import:_Imported",
    "takeover-policy-import": "turnout.takeover.policy_import:_Progress",
    "takeover-join": "turnout.takeover.join_record:JoinRecord",
    "green": "turnout.cluster.green_record:GreenRecord",
    "transaction-mark": "turnout.cluster.transaction_marks:TransactionMark",
    "offload-request": "turnout.moves.offload.records:OffloadRequest",
    "offload-failures": "turnout.moves.offload.records:OffloadFailures",
    "deletion-hold": "turnout.cluster.ledgers.deletion_holds:DeletionHold",
    "last-backups": "turnout.moves.backup.backup_service:LastBackups",
    "restore": "turnout.moves.backup.restore_record:RestoreRecord",
    "restoring-topic": "turnout.cluster.restoring_topics:RestoringTopic",
    # Pulsar's records, or parts of them.
    "pulsar-broker": "turnout.takeover.pulsar_brokers:PulsarBroker",
    "pulsar-registration": "turnout.takeover.pulsar_brokers:_Registration",
    "pulsar-owner": "turnout.takeover.join.modular:_Owner",
    "pulsar-unit-state": "turnout.takeover.join.service_unit_state:UnitState",
    "cluster-migration": "turnout.admin.migrations:_ClusterFlag",
    "bookie-rack": "turnout.admin.bookies:_Place",
    "failure-domain": "turnout.cluster.failure_domains:FailureDomain",
    "tenant": "turnout.admin.tenants:_Tenant",
    "tenant-admins": "turnout.cluster.authorization:_Tenant",
    "permissions": "turnout.auth.grants:NamespaceAuthRules",
    "retention": "turnout.model.policy_table:Retention",
    "persistence": "turnout.model.policy_table:Persistence",
    "auto-topic-creation": "turnout.model.policy_table:AutoCreation",
    "publish-rate": "turnout.model.policy_table:PublishRate",
    "dispatch-rate": "turnout.model.policy_table:DispatchRate",
    "subscribe-rate": "turnout.model.policy_table:SubscribeRate",
    "backlog-quota": "turnout.model.policy_table:BacklogQuota",
    "inactive-topics": "turnout.model.policy_table:InactiveTopicPolicy",
    "delayed-delivery": "turnout.model.policy_table:DelayedDeliveryPolicy",
    "auto-subscription-creation": "turnout.model.policy_table:AutoSubscription",
    # In a file store's catalog.
    "file-store": "turnout.storage.files.catalog:_Store",
    "file-ledger": "turnout.storage.files.catalog:FileLedgerMetadata",
    # In an archive or a backup location.
    "archive-identity": "turnout.storage.archive.layout:ArchiveIdentity",
    "archived-ledger": "turnout.storage.archive.layout:ArchivedLedger",
    "archived-ledger-labels": "turnout.storage.archive.layout:LedgerLabels",
    "backup-manifest": "turnout.model.backups:BackupManifest",
    "backup-contents": "turnout.model.backups:BackupContents",
    "backup-lock": "turnout.pipeline.backup.lock:LockRecord",
    # Between regions.
    "subscription-report": "turnout.replication.subscriptions.position_sync:PositionReport",
    # Of Spark jobs.
    "copy-job": "turnout.model.copy_job:CopyJob",
    "copy-outcome": "turnout.model.copy_job:CopyOutcome",
    "stream-offset": "turnout.pipeline.offset_planner:Offset",
    "mirror-state": "turnout.pipeline.mirror.job:_State",
    "export-state": "turnout.pipeline.export:_State",
    "fingerprint-manifest": "turnout.pipeline.audit.fingerprint_file:Manifest",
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
    "topic-whereabouts": lambda paths, topic: paths.topic_location(topic),
    "restoring-topic": lambda paths, topic: paths.restoring_topic(topic),
    "cluster-migration": lambda paths, topic: paths.cluster_migration("blue"),
}


def record_class(name):
    return resolve_name(JSON_RECORDS[name])
