"""The brokers' part in a backup and in a restore. `turnout pipeline` drives both through the admin API.

A backup changes nothing in the cluster, except that each topic goes on to a new ledger. `backup_service.py` lists a
scope, has each owner export its logs, and keeps their ledgers from being deleted. The command copies those with Spark.

A restore adopts the exported logs, with the backup location as a storage cluster that is only read.
`restore_service.py` creates the topics, after `restore_namespaces.py` has made their tenants and namespaces. The topics
are served from then on. On the leader, `restore_copier.py` evacuates the location and unregisters it, going by
`restore_record.py`.
"""
