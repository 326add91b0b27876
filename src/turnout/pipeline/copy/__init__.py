"""Copies ledgers from one storage cluster to another, for a storage switch or a migration.

A broker starts `job.py` as a process (see `moves/switch/copy_runner.py`), and writes a `CopyJob` to its standard input.
The job cuts the ledgers into Spark tasks. In each, `task.py` copies whole entries, reads them back, and compares
digests. The outcomes go back on standard output.

The job changes no topic's list of ledgers. The broker does that, once a copy has been checked. A task is safe to
repeat, and the job ends when the broker that started it does.
"""
