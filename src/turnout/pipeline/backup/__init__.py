"""Backups: taking one, restoring one, and looking after those at a location.

- `location.py` is the objects at a backup location, and `lock.py` keeps a prune apart from a backup.
- `job.py` takes a backup, and `ledger_copies.py` is the part of it that has Spark copy and check the ledgers.
- `restore.py` has a cluster adopt a backup's topics. That cluster's leader then copies the ledgers in.
- `verify.py` reads backups whole, and `prune.py` deletes old ones.

Each job reaches the outside only through `environment.py`, so the simulator runs these very ones. The brokers' part is
in `moves/backup`.
"""
