"""Takes over the ZooKeeper and bookies of a stopped Apache Pulsar, in place.

Turnout reads Pulsar's records and ledgers as they are, so no message is copied. `start.py` runs before a broker serves.
It refuses to start beside a live Pulsar, or with settings that would do harm, and then makes the few changes that are
needed. `precheck.py` reports what would be served and what would not, and is also `turnout broker --check`.

- `stores.py` opens the stores without writing to them, and `inventory.py` reads each topic's records.
- `ledger_locations.py` finds which storage cluster holds each ledger.
- `policy_import.py` copies topic policies from `__change_events` into metadata.
- `request_size_check.py` compares the records' sizes with ZooKeeper's limit.

A check writes nothing and fences no ledger, so it may run beside a live Pulsar. A takeover leaves Pulsar's records
readable by Pulsar, so that the operator can go back.
"""
