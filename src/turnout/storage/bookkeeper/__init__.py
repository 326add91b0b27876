"""`LedgerStorage` on Apache BookKeeper: a client of its bookies, and of its records in ZooKeeper.

`wire`, `entries`, `layout`, `ledger_metadata`, `quorums` and `placement` do no I/O.
"""
