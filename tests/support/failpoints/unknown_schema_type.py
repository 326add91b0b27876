"""Makes a broker store each schema with a type that no release has yet, as a later Pulsar or Turnout might."""

import types


def install(number):
    from turnout.protocol.pb import stored_pb2
    from turnout.schemas import registry

    registry.stored = types.SimpleNamespace(**vars(stored_pb2))
    registry.stored.StoredSchema = lambda **fields: stored_pb2.StoredSchema(**fields | {"type": number})
