"""Ledger storage: the interface of a storage cluster, its implementations, and the way from a name to a client.

A storage cluster is a BookKeeper cluster, a folder or an archive. A broker may use several at once, because each
ledger's record names the one that has it. This package knows ledgers and entries, and nothing of topics.

- `ledger_storage` is the interface, `LedgerStorage`, with its errors. Read it first.
- `bookkeeper`, `files` and `memory` implement it: on bookies, on one machine and for the simulator. One suite of tests
  holds all three to the same contract.
- `archive` implements the part of it that concerns sealed ledgers, on object storage.
- `backends` opens the one that a URI names, for a broker or for reading only.
- `router` gives the client for a cluster's name, behind a breaker from `circuit_breaker`.
- `probe` tests a cluster with a ledger that it deletes again.

A ledger's life is `allocate_id`, `create`, any number of `append` calls, and `seal`. If its writer is gone, or only
seems to be, `recover` fences and seals it. `create_copy` and `write_copy` put a sealed ledger on another cluster. These
rules hold in every implementation:

- Appends are confirmed in order, and only once they are durable. After one fails, all later ones do.
- A recovered ledger has every entry that was or will be confirmed to its writer. It may have some that were not.
- The first to seal a ledger decides where it ends, and it never changes after that.
"""
