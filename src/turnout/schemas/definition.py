"""A schema, and the rules for which may follow which. No I/O."""

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final, Self

from turnout.model.errors import IncompatibleSchema, InvalidSchema
from turnout.model.settings import Strategy
from turnout.protocol.pb import wire_pb2 as wire

if TYPE_CHECKING:
    import avro.schema

MAX_SCHEMA_BYTES: Final = 2**20

SchemaType = IntEnum(
    "SchemaType",
    "NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE "
    "INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE",
)
"""Numbered as stored, from 1. On the wire each is one less."""

VERSION: Final = struct.Struct(">q")
"""A version's number, on the wire and in an entry's header."""
_DESCRIBED_IN_AVRO: Final = frozenset({"JSON", "PROTOBUF", "AVRO"})


@dataclass(frozen=True)
class Schema:
    type: str
    data: bytes
    properties: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def key_value(cls, key: bytes, value: bytes, properties: Mapping[str, str]) -> Self:
        return cls("KEY_VALUE", b"".join(struct.pack(">i", len(half)) + half for half in (key, value)), properties)

    @property
    def hash(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    def on_the_wire(self, name: str) -> wire.Schema:
        pairs = [wire.Pair(key=key, value=value) for key, value in self.properties.items()]
        return wire.Schema(name=name, data=self.data, type=SchemaType[self.type] - 1, properties=pairs)

    def halves(self) -> tuple["Schema", "Schema"]:
        """The key's and the value's schema, of a KEY_VALUE."""
        halves, at = [], 0
        for side in ("key", "value"):
            try:
                size = max(0, struct.unpack_from(">i", self.data, at)[0])
            except struct.error:
                raise InvalidSchema("a KEY_VALUE schema must hold a key schema and a value schema") from None
            kind = self.properties.get(f"{side}.schema.type", "BYTES")
            if kind == "KEY_VALUE":
                raise InvalidSchema("a KEY_VALUE schema cannot hold another")
            halves.append(Schema(kind, self.data[at + 4 : at + 4 + size]))
            at += 4 + size
        return halves[0], halves[1]

    def validate(self) -> None:
        if self.type not in SchemaType.__members__:
            raise InvalidSchema(f"unknown schema type {self.type[:40]!r}")
        if len(self.data) + sum(len(key) + len(value) for key, value in self.properties.items()) > MAX_SCHEMA_BYTES:
            raise InvalidSchema(f"a schema may have at most {MAX_SCHEMA_BYTES} bytes")
        for part in self.halves() if self.type == "KEY_VALUE" else (self,):
            if part.type in _DESCRIBED_IN_AVRO:
                _parse_avro(part)
            elif part.type == "PROTOBUF_NATIVE":
                _root_message(part)

    def is_same(self, other: "Schema") -> bool:
        if self.type != other.type:
            return False
        if self.type == "KEY_VALUE":
            return all(mine.is_same(theirs) for mine, theirs in zip(self.halves(), other.halves(), strict=True))
        if self.data == other.data:
            return True
        try:  # Clients differ in spacing and in the order of keys.
            return self.type in _DESCRIBED_IN_AVRO and bool(json.loads(self.data) == json.loads(other.data))
        except ValueError:
            return False


def version_bytes(number: int | None) -> bytes:
    return b"" if number is None else VERSION.pack(number)


def check_evolution(new: Schema, earlier: Sequence[Schema], strategy: Strategy) -> None:
    """Raises unless `new` may follow the earlier versions, given oldest first."""
    if not earlier or strategy == "ALWAYS_COMPATIBLE":
        return
    if strategy == "ALWAYS_INCOMPATIBLE":
        raise IncompatibleSchema("the topic's schema may not change: its strategy is ALWAYS_INCOMPATIBLE")
    for old in earlier if strategy.endswith("_TRANSITIVE") else earlier[-1:]:
        if not strategy.startswith("FORWARD") and (fault := _why_unreadable(new, old)):
            raise IncompatibleSchema(f"the schema cannot read messages of an earlier one ({strategy}): {fault}")
        if not strategy.startswith("BACKWARD") and (fault := _why_unreadable(old, new)):
            raise IncompatibleSchema(f"an earlier schema cannot read messages of this one ({strategy}): {fault}")


def _why_unreadable(reader: Schema, writer: Schema) -> str | None:
    if reader.type != writer.type:
        return f"one is {reader.type} and the other {writer.type}"
    if reader.type == "KEY_VALUE":
        return next(filter(None, map(_why_unreadable, reader.halves(), writer.halves())), None)
    if reader.type == "PROTOBUF_NATIVE" and _root_message(reader) != _root_message(writer):
        return f"the root message is {_root_message(reader)} in one and {_root_message(writer)} in the other"
    if reader.type not in _DESCRIBED_IN_AVRO:
        return None
    from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

    class Checker(ReaderWriterCompatibilityChecker):
        """As Pulsar's, it goes by a record's fields and not by its name, which clients take from a class."""

        def calculate_compatibility(self, reader: Any, writer: Any, location: list[str]) -> Any:
            if reader.type == writer.type == "record":
                return self.check_reader_writer_record_fields(reader, writer, location)
            return super().calculate_compatibility(reader, writer, location)

    checker = Checker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(_parse_avro(reader), _parse_avro(writer))
    if result.compatibility is SchemaCompatibilityType.compatible:
        return None
    kinds = ", ".join(sorted({kind.name.replace("_", " ") for kind in result.incompatibilities}))
    return f"{kinds} ({'; '.join(sorted(result.messages))})"


def _parse_avro(schema: Schema) -> "avro.schema.Schema":
    import avro.schema  # On first use, to keep it out of start-up.

    try:
        return avro.schema.parse(schema.data.decode(), validate_enum_symbols=False, validate_names=False)
    except Exception as error:  # The parser lets several built-in errors through for odd input.
        raise InvalidSchema(f"invalid {schema.type} schema: {str(error)[:200]}") from None


def _root_message(schema: Schema) -> str:
    try:
        return str(json.loads(schema.data)["rootMessageTypeName"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidSchema("invalid PROTOBUF_NATIVE schema: it names no rootMessageTypeName") from None
