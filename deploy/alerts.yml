# Prometheus rules for Turnout. Scrape /metrics on every broker.
groups:
  - name: turnout
    rules:
      - alert: TurnoutReplicatorDisconnected
        expr: pulsar_broker_replication_disconnected_count > 0
        for: 5m
        annotations:
          summary: A replicator cannot send. `topics stats` says why, under replication.
      - alert: TurnoutSwitchStuck
        expr: turnout_storage_switch_phase{phase=~"SWITCH_TRIGGERED|LIVE_DUAL_READ|ROLLBACK|CLEANUP"} == 1
        for: 15m
        annotations:
          summary: A storage switch is waiting. `bookie-clusters status` says for what.
      - alert: TurnoutCopyStalled
        expr: |
          changes(turnout_storage_switch_copied_bytes[1h]) == 0
          and on (instance) turnout_storage_switch_phase{phase="BUILD"} == 1
        for: 1h
        annotations:
          summary: Spark has copied no ledger for an hour.
      - alert: TurnoutLedgersFailed
        expr: turnout_storage_switch_failed_ledgers > 0 or turnout_storage_cluster_unreadable_ledgers > 0
        annotations:
          summary: Some ledgers cannot be copied or read. `bookie-clusters status` lists them.
      - alert: TurnoutCopyNotRepaired
        expr: turnout_storage_cluster_failed_reads > 0
        for: 1h
        annotations:
          summary: A ledger's copy failed a read, and its old copy is in use. `bookie-clusters status` lists it.
      - alert: TurnoutMigrationStuck
        expr: turnout_migration_running_seconds{phase=~"PREPARE|MOVE|CANCEL|RENAME"} > 0
        for: 15m
        annotations:
          summary: A migration is waiting, and perhaps its clients. `migrations status` says for what.
      - alert: TurnoutTransfersFailing
        expr: increase(turnout_lb_transfers_total{result="failed"}[15m]) > 2
        annotations:
          summary: Bundles are not being taken by their destination. The source's log says why.
      - alert: TurnoutConnectionStuck
        expr: turnout_stuck_connections > 0
        for: 5m
        annotations:
          summary: The broker is not reading from a client. Its log says which, and why.
      - alert: TurnoutOffloadFailing
        expr: turnout_offload_failed_ledgers > 0
        for: 1h
        annotations:
          summary: Ledgers that are due cannot be offloaded. `bookie-clusters status` lists them.
      # This suits daily backups. It stays silent for a cluster that has never had one.
      - alert: TurnoutBackupTooOld
        expr: turnout_backup_age_seconds > 26 * 3600
        annotations:
          summary: The last complete backup is over a day old. See `backups status`, and the backup command's output.
      - alert: TurnoutBackupIncomplete
        expr: turnout_backup_missing_topics > 0
        annotations:
          summary: The latest backup lacks some topics. The backup command's output says which, and why.
      - alert: TurnoutRestoreStuck
        expr: turnout_restore_state{state=~"INTERRUPTED|FAILED"} == 1
        for: 15m
        annotations:
          summary: A restore has stopped, and the cluster still needs its backup. `backups status` says why.
