"""Decodes values that one version of a schema wrote into the columns of another."""

import io
import json
import struct
from collections.abc import Callable
from typing import Any, Final

import msgspec
import pyarrow as pa

from turnout.errors import InvalidSchema
from turnout.pipeline.decoding import protobuf_types
from turnout.pipeline.decoding.avro_types import TIMESTAMP, AvroTypes, MappedType, without_logical_types
from turnout.pipeline.decoding.bulk_protobuf_reader import Malformed
from turnout.schemas.definition import Schema

RAW: Final = Schema("NONE", b"")
_DAY_MS: Final = 86_400_000
FIXED_WIDTH: Final[dict[str, tuple[str, pa.DataType, Callable[..., Any]]]] = {
    "BOOLEAN": (">?", pa.bool_(), bool),
    "INT8": (">b", pa.int8(), int),
    "INT16": (">h", pa.int16(), int),
    "INT32": (">i", pa.int32(), int),
    "INT64": (">q", pa.int64(), int),
    "FLOAT": (">f", pa.float32(), float),
    "DOUBLE": (">d", pa.float64(), float),
    "DATE": (">q", pa.date32(), lambda ms: ms // _DAY_MS),
    "TIME": (">q", pa.int64(), int),
    "TIMESTAMP": (">q", TIMESTAMP, lambda ms: ms * 1000),
    "INSTANT": (">qi", TIMESTAMP, lambda seconds, nanos: seconds * 10**6 + nanos // 1000),
    "LOCAL_DATE": (">q", pa.date32(), int),
    "LOCAL_TIME": (">q", pa.int64(), int),
    "LOCAL_DATE_TIME": (">qq", pa.timestamp("us"), lambda days, nanos: days * _DAY_MS * 1000 + nanos // 1000),
}
"""For each of Pulsar's primitive schemas: its `struct` layout, its column's type, and the value of its fields."""


class ValueDecoder:
    """Decodes with the writer's schema. The column's `type` is always that of the reader's schema."""

    def __init__(self, writer: Schema, reader: Schema) -> None:
        self._needs_keys = reader.type == "KEY_VALUE" and writer.properties.get("kv.encoding.type") == "SEPARATED"
        self._is_utf8 = writer.type == reader.type == "STRING" and _charset(writer).replace("-", "") == "utf8"
        try:
            self._mapped = _decoder(writer, reader)
        except Exception as error:  # Three parsers, each with errors of its own.
            raise InvalidSchema(f"cannot use the {writer.type} schema: {error}") from None
        self.type: pa.DataType = self._mapped.type

    def decode(self, values: pa.Array, keys: Callable[[], pa.Array], null_if_bad: bool) -> pa.Array:
        """Raises `Malformed` for the first value that its schema does not describe."""
        if not self._mapped.convert:
            return values
        given = None
        try:
            if self._is_utf8:
                return values.cast(pa.string())
            given = values.to_pylist()
            if self._needs_keys:
                given = list(zip(keys().to_pylist(), given, strict=True))
            return pa.array(list(map(self._mapped.apply, given)), self.type)
        except Exception:
            given = given or values.to_pylist()
        return pa.array([self._checked(row, value, null_if_bad) for row, value in enumerate(given)], self.type)

    def _checked(self, row: int, value: Any, null_if_bad: bool) -> Any:
        try:
            pa.array([decoded := self._mapped.apply(value)], self.type)
        except Exception as error:
            if null_if_bad:
                return None
            raise Malformed(f"its value does not fit its schema ({str(error)[:200] or 'it ends early'})", row) from None
        return decoded


def _decoder(writer: Schema, reader: Schema) -> MappedType:
    """Its `convert` takes the bytes."""
    mapped = _decoder_of_kind(writer if writer.type == reader.type else reader, reader)
    if writer.type == reader.type or writer.type in ("NONE", "BYTES") or not mapped.convert:
        return mapped

    def refuse(_: bytes) -> None:
        raise ValueError(f"it was written as {writer.type}, and the topic's schema is now {reader.type}")

    return MappedType(mapped.type, refuse)


def _decoder_of_kind(writer: Schema, reader: Schema) -> MappedType:
    if reader.type in FIXED_WIDTH:
        layout, kind, combine = FIXED_WIDTH[reader.type]
        unpack = struct.Struct(layout).unpack
        return MappedType(kind, lambda data: combine(*unpack(data)))
    match reader.type:
        case "STRING":
            charset = _charset(writer)
            return MappedType(pa.string(), lambda data: data.decode(charset))
        case "JSON":
            fields, parse = AvroTypes(is_json=True).map(json.loads(reader.data)), msgspec.json.Decoder().decode
            return MappedType(fields.type, lambda data: fields.apply(_of_kind(parse(data), fields)))
        case "AVRO":
            import fastavro

            fields = AvroTypes(is_json=False).map(json.loads(reader.data))
            written = fastavro.parse_schema(without_logical_types(json.loads(writer.data)))
            return MappedType(
                fields.type, lambda data: fields.apply(fastavro.schemaless_reader(io.BytesIO(data), written))
            )
        case "PROTOBUF_NATIVE":  # Fields go by number, so the reader's version reads every other.
            message = protobuf_types.message_class(reader.data)
            fields = protobuf_types.map_message(message.DESCRIPTOR)
            return MappedType(fields.type, lambda data: fields.apply(message.FromString(data)))
        case "KEY_VALUE":
            return _key_value(writer, reader)
    return MappedType(pa.binary())


def _key_value(writer: Schema, reader: Schema) -> MappedType:
    key, value = map(_decoder, writer.halves(), reader.halves())

    def convert(given: bytes | tuple[bytes | None, bytes | None]) -> dict[str, Any]:
        halves = given if isinstance(given, tuple) else _split(given)
        return {"key": key.apply(halves[0]), "value": value.apply(halves[1])}

    return MappedType(pa.struct([("key", key.type), ("value", value.type)]), convert)


def _split(data: bytes) -> tuple[bytes | None, bytes | None]:
    halves, at = [], 0
    for _ in range(2):
        (size,) = struct.unpack_from(">i", data, at)
        halves.append(data[at + 4 : at + 4 + size] if size >= 0 else None)
        at += 4 + max(0, size)
    if at != len(data):
        raise ValueError("it is not a key and a value")
    return halves[0], halves[1]


def _of_kind(value: Any, fields: MappedType) -> Any:
    """Arrow would take a list of pairs for a record."""
    if isinstance(value, list) and pa.types.is_struct(fields.type):
        raise ValueError("it is a list, not a record")
    return value


def _charset(schema: Schema) -> str:
    return schema.properties.get("__charset", "UTF-8").lower()
