"""The records that a cluster's brokers share, each with the class that reads and writes it.

`services.py` gathers those classes for one broker. `metadata_stores.py` opens the local and the configuration store,
`paths.py` says where each record lives, and `backend_interface.py` names all that a broker reaches outside its process.

- Pulsar's records, in Pulsar's formats: `resources.py` (clusters, tenants and namespaces), `topic_catalog.py`,
  `cluster_list_rules.py`, `failure_domains.py` and `authorization.py`. `policy_store.py` adds topics' policies.
- Settings: `live_settings.py` has those that are in force, and Pulsar's record of dynamic settings.
- Brokers: `membership.py` says which are alive and which leads, and `ownership/` which owns each bundle.
- Storage: `ledgers/` knows the storage clusters, and creates and deletes ledgers.
- Migrations: `topic_locations.py` and `migration_links.py` say which topics are on other clusters.
  `green_record.py` says which are expected from an Apache Pulsar.

Nothing here loads a topic or calls another broker. Any broker may write, so a change that rests on what it has read is
a compare-and-set, or carries a `Check` of that record. Caches follow watches and may trail, so such a change reads
afresh or checks the cached version in its commit.
"""
