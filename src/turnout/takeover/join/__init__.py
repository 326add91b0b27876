"""Serves bundles beside a live Apache Pulsar, on its ZooKeeper and bookies, and hands them over in both directions.

A bundle has two records. Pulsar's says which product serves it, and when that is Turnout it is called a *claim*.
Turnout's own says which of its brokers writes, as in any Turnout cluster. A topic is loaded only while both agree.

- `precheck.py` decides whether a broker may join, before it has written anything.
- `ownership.py` is what Pulsar's record can say. `modular.py` and `extensible.py` read and write it for each of
  Pulsar's load managers. The second uses `service_unit_state.py`, which does no I/O, and `state_tables.py`.
- `pulsar_cluster.py` follows Pulsar's live brokers, and calls them.
- `claims.py` answers the lower layers, and keeps the two records of each bundle in step.
- `handover.py` takes one bundle from Pulsar, or gives one back.
- `coordinator.py` runs on the leader. It compares the operator's wishes with the claims, and asks for handovers.
  `blockers.py` tells it which namespaces must stay on Pulsar.
- `policy_export.py` writes topic policies to `__change_events`.
- `member.py` puts these together for one broker.

No step of a handover is recorded, because the two records say all there is to know. After any crash the coordinator
finds a bundle with one product or with neither, and goes on from there. If the two products ever disagree, BookKeeper's
fencing and each topic's compare-and-set still leave one writer.
"""
