"""The metadata store: a tree of versioned records, with compare-and-set, leases and watches.

It holds all that brokers share apart from entries: lists of ledgers, cursors, policies and who owns which bundle. This
package knows nothing of what the records mean. `turnout.cluster` and `turnout.log` do.

- `store` is the interface, `MetadataStore`, with its operations and errors. Read it first.
- `zookeeper`, `sqlite` and `memory` implement it: for a cluster, for one machine and for the simulator. One suite of
  tests holds all three to the same contract.
- `backends` opens the one that a URL names.
- `cache`, `counter` and `commit_splitting` work on any of them. They cache decoded records, hand out numbers, and cut
  large work into commits that fit.

A caller reads records, decides, and commits with the versions that it read. If another process came in between, the
commit raises `VersionConflict` and `retry_on_conflict` starts over. A `Check` makes a commit depend on a record that it
does not write. These rules hold in every store:

- A commit is durable when it returns, and does all of its operations or none.
- After `OutcomeUnknown`, a commit may or may not have happened. After any other error, it has not.
- Once a session's lease has expired, its leased records are deleted and it cannot write until it renews the lease.
- A watch only says that a record may have changed, so the watcher reads it again.
"""
