"""`MetadataStore` on Apache ZooKeeper, through the kazoo library. `turnout.storage.bookkeeper` uses it too.

From the top down:

- `store` implements the interface. A record is a znode, and the lease is the ZooKeeper session.
- `transactions` plans a commit as one `multi` request, and `address` parses servers and paths. Neither does I/O.
- `watches` makes lasting watches out of ZooKeeper's, which fire once.
- `async_session` turns kazoo's threaded requests into coroutines, and decides when the lease is lost.
- `kazoo_calls` creates and ends a client, and `kazoo_silence_patch` makes it leave a server that has gone silent.
- `connector` has the TLS and the SASL login that each connection goes through.

A commit is planned on a guess of which nodes exist, and the transaction itself tests that guess. If it was wrong,
nothing has happened, and the store looks and plans again. A write whose reply is lost is never sent again here: it
raises `OutcomeUnknown`. Each read of a record follows a `sync`, so a server that trails the leader catches up first.
"""
