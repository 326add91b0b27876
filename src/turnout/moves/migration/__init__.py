"""Moves topics to another cluster (PIP-188). As in Pulsar, the source is called blue, and the target green.

A migration takes a scope: a topic, a namespace, a tenant or the whole cluster. It has one of two modes:

- Carry: green adopts each log with its cursors and reads the old ledgers on blue's storage, so all clients move at
  once. Green then copies those ledgers to its own storage.
- Drain, which is Pulsar's mode: green starts an empty log. Producers move first, and each subscription follows when it
  has acked its backlog on blue.

`state.py` explains the three state machines, and is the place to start. `service.py` takes the requests. `source/` is
blue's side and `target/` is green's, and `rpc.py` has the calls between them. Every broker has both sides, since a
rollback is a migration from green to blue.

- Before a start, `precheck.py` lists all that stands in the way, with `quorum_check.py`, `security_check.py` and
  `other_region_records.py`. `inventory.py` lists what a cluster has in a scope.
- `provisioning.py` and `permissions.py` give green the tenants, namespaces, policies and grants.
- `new_topic_placement.py` decides where a scope's new topics are created.
- `chunk_reassembly.py` completes a chunked message that a drain has cut in two.
- `deletion_guard.py` and `stale_rename_guard.py` keep a deletion, or a late rename, from harming the other cluster.

At most one cluster takes a partition's writes at any time. Each cluster writes only its own metadata store, apart from
a configuration store that they share. Every call can be repeated, and a late one is known by its generation or by the
version of the migration's record.
"""
