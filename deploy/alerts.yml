# Prometheus rules for Turnout. docs/how-to/monitoring.md explains each alert.
#
# Scrape /metrics on every broker, in a job whose name begins with "turnout".
# The severity "critical" means that clients are affected now. The severity "warning" can wait for working hours.
groups:
  - name: turnout-brokers
    rules:
      - alert: TurnoutBrokerDown
        expr: up{job=~"turnout.*"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The broker {{ $labels.instance }} does not answer Prometheus.
          description: >-
            Read the end of its log, and start it again. The other brokers take over its topics when its lease ends.
            If it is running, Prometheus's page of targets says why the scrape fails.
      - alert: TurnoutNoBrokers
        expr: absent(up{job=~"turnout.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus knows of no Turnout broker.
          description: >-
            Either every broker has gone from service discovery, or the name of the scrape job does not begin with
            "turnout". Start the brokers, or rename the job.
      - alert: TurnoutBrokerNotReady
        expr: turnout_broker_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The broker {{ $labels.instance }} is running, but cannot serve topics.
          description: >-
            Most likely it has lost its lease on the metadata store and cannot take a new one. Restore the store, or
            the network between the two. The broker then joins the cluster again by itself.
      - alert: TurnoutEventLoopLagging
        # The sum grows by one second for each second in which a timer is overdue.
        expr: rate(turnout_event_loop_lag_seconds_sum[5m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The event loop of {{ $labels.instance }} is late {{ $value | humanizePercentage }} of the time.
          description: >-
            All clients of this broker are delayed. If it uses a whole core, add brokers. If it does not, it is short
            of CPU or memory on its machine. Its log names the code that ran during each long stall.
      - alert: TurnoutConnectionStuck
        expr: turnout_stuck_connections > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The broker {{ $labels.instance }} has stopped reading from a client ({{ $labels.reason }}).
          description: >-
            Search its log for "has not been read", which names the client and the cause. For "sends", check storage.
            For "replies", restart the client. For "room", raise maxMessagePublishBufferSizeInMB.
      - alert: TurnoutMetricsStale
        expr: max by (cluster, job, instance) (increase(turnout_metrics_readings_total[5m]) == bool 0) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The broker {{ $labels.instance }} cannot read some of its metrics from the stores.
          description: >-
            The alerts on moves, backups and replication cannot fire meanwhile. Check the metadata store and storage,
            and run `turnout admin health`.

  - name: turnout-messages
    rules:
      - alert: TurnoutWritesFailing
        # Storage that hangs reports no failure, so the age of the oldest write counts too.
        expr: increase(turnout_write_failures_total[5m]) > 0 or turnout_write_wait_seconds > 30
        labels:
          severity: critical
        annotations:
          summary: Storage fails or does not confirm the writes of {{ $labels.instance }}.
          description: >-
            Producers are waiting, and nothing that has a receipt is lost. Run `turnout admin health` for the topics
            and the cause. Free disk space, bring the bookies back, or switch to another storage cluster.
      - alert: TurnoutDataUnreadable
        expr: increase(turnout_read_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The broker {{ $labels.instance }} cannot read stored messages or schemas.
          description: >-
            Consumers wait at the ledger that cannot be read, and skip nothing. Run `turnout admin health` for the
            ledger and the cause. Bring its storage back, or restore the topic from a backup.
      - alert: TurnoutTopicsFailToLoad
        expr: increase(turnout_topic_load_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The broker {{ $labels.instance }} cannot load a topic, because storage fails.
          description: >-
            The topic's clients cannot connect. Their error and `turnout admin topics stats TOPIC` give the cause.
            Bring the storage back, or switch to another storage cluster.
      - alert: TurnoutBacklogGrowing
        # A backlog counts entries, so a batch is one. Choose a size that is unusual for your topics.
        expr: |
          max by (cluster, namespace, topic) (pulsar_msg_backlog{job=~"turnout.*"}) > 1000
          > max by (cluster, namespace, topic) (pulsar_msg_backlog{job=~"turnout.*"} offset 10m)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            The backlog of {{ or $labels.topic $labels.namespace }} keeps growing, and has {{ $value | humanize }}
            entries.
          description: >-
            Run `turnout admin topics stats TOPIC` to see which subscription is behind. Start or add consumers, or
            delete the subscription if nobody needs it.
      - alert: TurnoutReplicatorDisconnected
        expr: pulsar_broker_replication_disconnected_count > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A replicator on {{ $labels.instance }} cannot send to its remote cluster.
          description: >-
            Messages are kept until it can. Run `turnout admin health` for the remote cluster and the cause, and
            restore that cluster or the link to it.

  - name: turnout-moves
    rules:
      - alert: TurnoutTransfersFailing
        expr: increase(turnout_lb_transfers_total{result="failed"}[15m]) > 2
        labels:
          severity: warning
        annotations:
          summary: Other brokers do not take the bundles that {{ $labels.instance }} hands over.
          description: >-
            The bundles stay where they are, and are still served. Search this broker's log for "was not moved", which
            gives the cause, and repair or stop the destination broker.
      - alert: TurnoutSwitchStuck
        expr: turnout_storage_switch_phase{phase=~"SWITCH_TRIGGERED|LIVE_DUAL_READ|ROLLBACK|CLEANUP"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A storage switch on {{ $labels.cluster }} is waiting in {{ $labels.phase }}.
          description: >-
            Run `turnout admin bookie-clusters status` to see what it waits for. It goes on by itself once that broker
            or storage cluster works again.
      - alert: TurnoutCopyStalled
        expr: |
          changes(turnout_storage_switch_copied_bytes[1h]) == 0
          and on (instance) turnout_storage_switch_phase{phase="BUILD"} == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Spark has copied no ledger on {{ $labels.cluster }} for over an hour.
          description: >-
            Run `turnout admin bookie-clusters status`, and read the log of {{ $labels.instance }}. Check that Spark has
            executors, and that they can reach both storage clusters.
      - alert: TurnoutLedgersFailed
        expr: turnout_storage_switch_failed_ledgers > 0 or turnout_storage_cluster_unreadable_ledgers > 0
        labels:
          severity: critical
        annotations:
          summary: Some ledgers of {{ $labels.cluster }} cannot be copied or read.
          description: >-
            Run `turnout admin bookie-clusters status`, which lists them with the cause. Keep the old storage running,
            remove the cause, and run `turnout admin bookie-clusters retry`.
      - alert: TurnoutCopyNotRepaired
        expr: turnout_storage_cluster_failed_reads > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A ledger's copy on {{ $labels.bookie_cluster }} failed a read, and its old copy is in use.
          description: >-
            Keep the old storage running, because it has the only good copy. Run
            `turnout admin bookie-clusters status` to see the ledger, and what the repair waits for.
      - alert: TurnoutMigrationStuck
        expr: turnout_migration_running_seconds{phase=~"PREPARE|MOVE|CANCEL|RENAME"} > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Migration {{ $labels.id }} is waiting in {{ $labels.phase }}, and its clients may be waiting too.
          description: >-
            Run `turnout admin migrations status` to see what it waits for. Bring the other cluster back, or cancel the
            migration.

  - name: turnout-archives
    rules:
      - alert: TurnoutOffloadFailing
        expr: turnout_offload_failed_ledgers > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Ledgers of {{ $labels.cluster }} that are due cannot be offloaded.
          description: >-
            They stay where they are, and are tried again. Run `turnout admin bookie-clusters status` for the cause,
            and check the archive and its credentials.
      - alert: TurnoutBackupTooOld
        # This suits daily backups. It stays silent for a cluster that has never had one.
        expr: turnout_backup_age_seconds > 26 * 3600
        labels:
          severity: warning
        annotations:
          summary: No complete backup has gone to {{ $labels.location }} for over a day.
          description: >-
            Read the output of the scheduled `turnout pipeline backup`, and run it again. If you have stopped taking
            this backup, run `turnout admin backups forget`.
      - alert: TurnoutBackupIncomplete
        expr: turnout_backup_missing_topics > 0
        labels:
          severity: warning
        annotations:
          summary: The latest backup at {{ $labels.location }} lacks some topics.
          description: >-
            The output of `turnout pipeline backup` names each topic and the cause. Remove the cause, and run it again.
      - alert: TurnoutRestoreStuck
        expr: turnout_restore_state{state=~"INTERRUPTED|FAILED"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The restore from {{ $labels.location }} has stopped, and the cluster still needs that backup.
          description: >-
            Keep the backup. Run `turnout admin backups status` for the cause, remove it, and run the same
            `turnout pipeline restore` again.
