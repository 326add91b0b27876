"""A log's records on their way from one cluster to another. `moves.migration` decides when; this package says how.

`export_and_import.py` freezes a log at the source and reads its records out. At the target it writes them under that
cluster's names for the storage clusters. No entry is copied, because both clusters can read the ledgers.

A log may come back to a cluster on which a drain has left its earlier part. `merge_plan.py` then works out the one log
that the two make, with no I/O. `merge_writer.py` reads what that needs and writes the result, and `merge_compacted.py`
joins the two compacted ledgers.
"""
