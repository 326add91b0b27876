"""Green's side of a migration. Green drives nothing: it answers blue's calls.

`receiver.py` answers them. It reserves each topic, takes its schemas and policies, adopts each partition, and completes
the topic. `incoming_migrations.py` records the migrations that come here, by which it refuses late calls and a second
migration of the same scope. In carry mode, `source_storage.py` registers blue's storage clusters so that their ledgers
can be read, and then has the storage switch evacuate them.

Where blue is an Apache Pulsar, `takeover/green` prepares this cluster, and `log_preparation.py` is each owner's part.
"""
