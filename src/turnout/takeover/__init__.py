"""Takes over the ZooKeeper and bookies of an Apache Pulsar in place, while it runs or after it has stopped.

Turnout reads Pulsar's records and ledgers as they are, so no message is copied. `start.py` runs before a broker serves.
It refuses settings that would do harm. Then it either makes the few changes that a stopped Pulsar's stores need, or has
the broker join a live one, which `join/` explains. `service.py` has the operator's commands, and `status.py` their
answer. `precheck.py` reports what would be served and what would not, and is also `turnout broker --check`.
`green/` is for another way to come from Pulsar: it prepares a cluster of its own as the target of Pulsar's migration.

- `rpc.py` names the calls between brokers.
- `stores.py` opens the stores without writing to them, and `inventory.py` reads each topic's records.
- `pulsar_brokers.py` reads Pulsar's registry of live brokers. `join_record.py` is Turnout's record of a joining.
- `ledger_locations.py` finds which storage cluster holds each ledger.
- `system_tables.py` reads Pulsar's system topics from their ledgers.
- `policy_import.py` copies topic policies from `__change_events` into metadata. `policy_events.py` has their format.
- `transactions.py` finds the topics that hold messages which were never committed.
- `request_size_check.py` compares the records' sizes with ZooKeeper's limit.

A check writes nothing and fences no ledger, so it may run beside a live Pulsar. A takeover leaves Pulsar's records
readable by Pulsar, so that the operator can go back.
"""
