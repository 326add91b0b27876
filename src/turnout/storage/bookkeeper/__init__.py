"""`LedgerStorage` on Apache BookKeeper: a client of its bookies, and of its records in ZooKeeper.

It speaks version 2 of the bookie protocol and keeps BookKeeper's formats, so it and the Java client can read and
recover each other's ledgers. `store` implements the interface, and `context` holds what the other modules share.

Writing and reading:

- `writer` queues a ledger's appends. `pending_adds` sends them, confirms them and replaces a bookie that fails.
- `reader` reads confirmed entries, and `recovery` fences a ledger and finds its end.

In ZooKeeper:

- `ledger_manager` reads and changes the ledgers' records, and `id_generator` hands out their ids.
- `bookie_watcher` knows the bookies, and picks ensembles.

Connections:

- `channel` is a connection to a bookie, and `channel_pool` has one for each bookie and kind of work.
- `handshake` opens each connection, with TLS and a login if those are set.
- `admission` asks the bookies whether they accept a new client.
- `frame_limits` measures how large an entry each bookie takes.

`credentials` works out from the settings how a cluster is reached.

With no I/O: `protocol` (frames), `digests` (entries), `ledger_metadata` (the record), `quorums`, `placement` and
`flow_control`.

An append goes from `BookieWriter` through `EntryCodec` to `PendingAdds`, which gives each entry to the channels of its
write set. It is confirmed when an ack quorum has stored it and every entry before it. A writer records a new ensemble
before it sends anything there, and can do so only while the record is open. So a recovery, which first marks the
record, always knows which bookies to fence.
"""
