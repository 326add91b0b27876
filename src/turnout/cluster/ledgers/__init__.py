"""Where ledgers are stored, and how they are created, readdressed and deleted. Pulsar has one BookKeeper cluster, and
Turnout may have several storage clusters, so each listed ledger has an address.

- `storage_registry.py` lists the storage clusters, and says which is active.
- `factory.py` creates ledgers on the active one, with the labels of `ledger_labels.py`.
- `listed_copy_changes.py` changes the copies that a record lists, and `read_fallback.py` reads a retired copy when the
  live one fails.
- `deletion_rule.py` says when a ledger may be deleted, and `deletion_queue.py` deletes it, unless a running backup
  has one of `deletion_holds.py` on it.
- `data_folder_copy_rules.py` and `data_folder_relocation.py` keep a copy of a data folder off its original's storage.
- `services.py` gathers what logs, cursors and schemas are given.

A new ledger is created first and listed afterwards, in a commit that fails if the active cluster has changed in
between. A ledger that was ever listed is deleted only through the queue, which it enters in the commit that unlists it.
"""
