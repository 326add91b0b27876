"""Protobuf messages. The `_pb2` modules are generated from the `.proto` files by `make protos`.

- `wire.proto` has the commands of the binary protocol, and the headers of entries.
- `markers.proto` has the markers of replicated subscriptions.
- `stored.proto` has the records of managed ledgers, cursors and schemas.
- `bookkeeper.proto` has BookKeeper's records in ZooKeeper.

They have the field numbers of Pulsar's and BookKeeper's messages, but names of their own, and leave out fields that
Turnout has no use for. Comments give the original names, so search these files for a name from Pulsar's specification,
such as `MessageMetadata` or `ack_set`. Fields that Turnout adds are marked as its own.
"""
