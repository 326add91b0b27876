"""Pulsar's binary protocol and the formats inside it. This is the lowest layer, and it does no I/O.

A producer's bytes go through `frames.FrameParser`, which yields a command and, for a SEND, an entry. `entries.check`
verifies the entry's checksum and header. The entry is then stored as it came, and dispatch only puts a prefix from
`frames.DeliveryEncoder` before it. So the path of a message never decompresses or splits a batch. The package `kernels`
does the same for many entries at once.

- `pb` has the protobuf messages, each with a comment that gives Pulsar's name for it.
- `frames` splits and encodes frames, and `entries` reads and builds the entries in them.
- `batches` and `compression` open an entry's payload, for the few jobs that need its messages, such as compaction.
- `names` checks and parses the names of topics and namespaces. `positions` has an entry's place in a topic.
- `bit_sets` converts the bit sets of acks, such as `ack_set`.
- `client_quirks` lists the differences between official clients that a broker must allow for.
- `client_session` is the client's side of a connection, for code that calls a Pulsar broker.

Sizes that a peer claims are checked against a limit before memory is taken for them.
"""
