"""The schema registry: the versions of each topic's schema, and the rules for adding one.

A producer brings a schema when it connects. If the topic has an equal version, the producer gets that version's number.
Otherwise the schema is checked against earlier versions by the compatibility strategy, written to a ledger of its own,
and listed in the topic's schema record with a compare-and-set. A consumer's schema is checked by similar rules.

- `registry` stores and finds versions. It is the only module here that does I/O.
- `definition` has `Schema`, and Pulsar's rules for which schemas are valid, equal and compatible.
- `avro_parser` and `avro_resolution` apply the rules of Avro's Java library, for the types that Avro describes.
- `protobuf_native` finds the root message of a PROTOBUF_NATIVE schema.
- `trampoline` lets the Avro modules recurse deeper than Python's stack allows.

The aim is to accept and refuse what Pulsar does, so that a topic can move between the two. Comments mark where Turnout
differs. Definitions come from clients, so their size and the work of comparing them are bounded.
"""
