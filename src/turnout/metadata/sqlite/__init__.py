"""`MetadataStore` in one SQLite file, which the processes of one machine share without a server.

- `store` is one process's session: its threads, its watches and its leases.
- `tables` has the tables and the SQL. All of it blocks, and runs on those threads.
- `leases` has the files by which processes see that another is alive, and wake it.

A commit waits for the writing thread, which takes a file lock and runs every waiting commit in one transaction with one
sync. The same transaction logs the changed paths in the table `changes`. The writer then wakes the other processes
through their pipes, and each reads that log and calls its watches.

A lease is a row in the table `leases`, and a locked file with a deadline that its holder keeps moving. Any process that
finds the file unlocked or the deadline passed deletes the row, along with the leased records. Each commit checks its
lease's row inside the transaction, so a process that stalled cannot write once another has ended its lease.
"""
