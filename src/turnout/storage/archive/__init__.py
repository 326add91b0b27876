"""Sealed ledgers on object storage: S3 and its compatibles, Google Cloud Storage, Azure, or a plain folder.

- `object_store.py` is the little that is asked of such a store, with an implementation in memory for the simulator.
  `cloud.py` and `folder.py` are the real ones, both on the obstore library.
- `layout.py` names the objects, and has their formats.
- `store.py` is the `LedgerStorage` on top of those, and `read_ahead.py` fetches what a reader of a backlog needs next.

One URL has room for two storage clusters. The *archive* takes offloaded ledgers, and belongs to the brokers. The other
holds the ledgers of *backups*. Only `turnout pipeline` writes that one, and brokers read it during a restore.

A ledger's data is written first and its index last. Without an index it is unsealed, and so never taken for a copy.
"""
