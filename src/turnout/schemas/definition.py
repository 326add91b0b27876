"""A schema, and Pulsar's rules about schemas. No I/O.

- `Schema.validate` says whether one may be stored.
- `find_by_hash` and `find_equal` say whether a topic already has it.
- `check_evolution` says whether it may follow the topic's versions.
- `check_consumer` says whether a consumer may read the topic with it.

Pulsar has these rules in `SchemaDataValidator` and in the implementations of `SchemaCompatibilityCheck`.
"""

import hashlib
import json
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Final, Self

from turnout.config.settings import Strategy
from turnout.errors import IncompatibleSchema, InvalidSchema
from turnout.protocol.pb import stored_pb2 as stored
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas import avro_parser, avro_resolution, protobuf_native

MAX_SCHEMA_BYTES: Final = 2**20
MAX_PROPERTIES: Final = 10_000

SchemaType = IntEnum(
    "SchemaType",
    "NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE "
    "INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE EXTERNAL",
)
"""Numbered as stored, from 1. On the wire each is one less, but for EXTERNAL. NONE stands for raw bytes."""
WIRE_TYPES: Final = {each.name: each - (each is not SchemaType.EXTERNAL) for each in SchemaType}

VERSION: Final = struct.Struct(">q")
"""A version's number, on the wire and in an entry's header."""
_DESCRIBED_IN_AVRO: Final = frozenset({"JSON", "PROTOBUF", "AVRO"})
_OPAQUE: Final = frozenset({"NONE", "BYTES", "EXTERNAL"})
_UNKNOWN: Final = "UNKNOWN_"
_MAX_NESTED_PAIRS: Final = 8

_TYPE: Final = "_pulsar.schemaType"
"""The hash covers only the definition, which every primitive type and a tombstone have in common: none."""
_TOMBSTONE: Final = "deleted"
_NO_DEFINITION: Final = hashlib.sha256().digest()
"""The tombstones that Apache Pulsar writes have an empty hash instead."""


class _InvalidEarlierVersion(IncompatibleSchema):
    """A stored version breaks the rules, so nothing can be compared with it."""


@dataclass(frozen=True)
class Schema:
    """A type, a definition and properties, as a client gave them: Pulsar's `SchemaData`.

    Creating one checks nothing, since a stored version may break the rules for new ones. Its `hash` covers the
    definition alone, as Pulsar's does.
    """

    type: str
    """A name of `SchemaType`. A stored number that has no name there is kept as `UNKNOWN_<number>`."""
    data: bytes
    properties: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def key_value(cls, key: bytes, value: bytes, properties: Mapping[str, str]) -> Self:
        return cls("KEY_VALUE", b"".join(struct.pack(">i", len(half)) + half for half in (key, value)), properties)

    @classmethod
    def from_stored(cls, number: int, data: bytes, properties: Mapping[str, str]) -> Self:
        return cls(
            SchemaType(number).name if 1 <= number <= len(SchemaType) else f"{_UNKNOWN}{number}", data, properties
        )

    @property
    def stored_type(self) -> int:
        return int(self.type.removeprefix(_UNKNOWN)) if self.type.startswith(_UNKNOWN) else SchemaType[self.type]

    @property
    def shown_type(self) -> str:
        """Clients fail on a type that they do not know, so they are told to take its messages as raw bytes."""
        return self.type if self.type in WIRE_TYPES else "NONE"

    @property
    def hash(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    def on_the_wire(self, name: str) -> wire.Schema:
        pairs = [wire.Pair(key=key, value=value) for key, value in self.properties.items()]
        return wire.Schema(name=name, data=self.data, type=WIRE_TYPES[self.shown_type], properties=pairs)

    def halves(self) -> tuple["Schema", "Schema"]:
        """The key's and the value's schema, of a KEY_VALUE."""
        halves, at = [], 0
        for side in ("key", "value"):
            size = max(0, int.from_bytes(self.data[at : at + 4], signed=True))
            if at + 4 + size > len(self.data):
                raise _invalid(self, "it must hold a key schema and a value schema")
            kind = self.properties.get(f"{side}.schema.type", "BYTES")
            properties = self._inner_properties(side) if kind == "KEY_VALUE" else {}
            halves.append(Schema(kind, self.data[at + 4 : at + 4 + size], properties))
            at += 4 + size
        return halves[0], halves[1]

    def parts(self) -> list["Schema"]:
        """Itself, or what a KEY_VALUE holds at any depth."""
        parts: list[Schema] = [self]
        for _ in range(_MAX_NESTED_PAIRS + 1):
            if not any(part.type == "KEY_VALUE" for part in parts):
                return parts
            parts = [each for part in parts for each in (part.halves() if part.type == "KEY_VALUE" else [part])]
        raise _invalid(self, f"KEY_VALUE schemas may be nested at most {_MAX_NESTED_PAIRS} deep")

    def check_type_and_size(self) -> None:
        if self.type not in WIRE_TYPES:
            raise InvalidSchema(f"Unknown schema type {self.type[:40]!r}. The types are {', '.join(WIRE_TYPES)}")
        if len(self.properties) > MAX_PROPERTIES:
            raise _invalid(self, f"a schema may have at most {MAX_PROPERTIES} properties")
        if len(self.data) + sum(len(key) + len(value) for key, value in self.properties.items()) > MAX_SCHEMA_BYTES:
            raise _invalid(self, f"a schema may have at most {MAX_SCHEMA_BYTES} bytes")

    def validate(self) -> None:
        """Raises InvalidSchema unless it may be stored."""
        self.check_type_and_size()
        for part in self.parts():
            if part.type in _DESCRIBED_IN_AVRO:
                if _parse_new(part).root.kind == "union" and part.type == "AVRO":
                    raise InvalidSchema("Avro schema typed [UNION] is not supported. Put the union in a record's field")
            elif part.type == "PROTOBUF_NATIVE":
                _root_message(part)
            elif part.type not in _OPAQUE:
                part.check_type_and_size()
                if part.data and (part.type, part.data) != ("STRING", b"null"):  # Python's client sends that.
                    family = "string schema" if part.type == "STRING" else "primitive schemas"
                    raise InvalidSchema(f"Invalid schema definition data for {family}: {part.type} takes no definition")

    def check_parsable(self) -> None:
        """Asks less than `validate`: odd names, and a union at the top, are no fault."""
        for part in self.parts():
            if part.type in _DESCRIBED_IN_AVRO:
                _parse(part)

    def is_same(self, other: "Schema") -> bool:
        """Whether the two say the same, spacing and the order of keys aside."""
        if self.type != other.type:
            return False
        if self.type == "KEY_VALUE":
            mine, theirs = self.parts(), other.parts()
            return len(mine) == len(theirs) and all(map(Schema.is_same, mine, theirs))
        if self.data == other.data:
            return True
        try:
            return self.type in _DESCRIBED_IN_AVRO and bool(json.loads(self.data) == json.loads(other.data))
        except (ValueError, RecursionError):
            return False

    def is_identical(self, other: "Schema") -> bool:
        """The definition of a KEY_VALUE does not say which primitives it holds, so their types are compared too."""
        return (self.type, self.data) == (other.type, other.data) and self.is_same(other)

    def _inner_properties(self, side: str) -> dict[str, str]:
        try:
            return {key: str(value) for key, value in json.loads(self.properties[f"{side}.schema.properties"]).items()}
        except (KeyError, ValueError, AttributeError, RecursionError):
            raise _invalid(self, f"its {side} is a KEY_VALUE, so {side}.schema.properties must describe it") from None


def version_bytes(number: int | None) -> bytes:
    return b"" if number is None else VERSION.pack(number)


def note_type(item: stored.SchemaVersion, schema: Schema | None) -> None:
    item.position.properties.add(key=_TYPE, value=schema.type if schema else _TOMBSTONE)


def find_by_hash(
    versions: Sequence[stored.SchemaVersion], schema: Schema, is_out_of_reach: Callable[[stored.SchemaVersion], bool]
) -> int | None:
    """Finds a version from the record alone, so that producers can connect while its storage cluster is down.

    Apache Pulsar notes no type. Its versions go by the hash alone, if they cannot be read.
    """
    if schema.type == "KEY_VALUE" and not any(map(is_out_of_reach, versions)):  # Its halves' types are not hashed.
        return None
    wanted = schema.hash
    for item in reversed(versions):
        kind = next((each.value for each in item.position.properties if each.key == _TYPE), None)
        if kind == _TOMBSTONE or (kind is None and item.hash in (b"", _NO_DEFINITION)):
            break
        if item.hash == wanted and (kind == schema.type if kind else is_out_of_reach(item)):
            return item.version
    return None


def find_equal(new: Schema, earlier: Sequence[Schema]) -> int | None:
    """The index of the version that a producer with this schema is given, or None if it needs a new one."""
    if (index := next((at for at, old in enumerate(earlier) if new.is_identical(old)), None)) is not None:
        return index
    try:
        return _find_equivalent(new, earlier)
    except (InvalidSchema, _InvalidEarlierVersion):
        # The first release stored definitions that these rules refuse, and their producers must still connect.
        if (index := _find_same(new, earlier)) is None:
            raise
        return index


def _find_same(schema: Schema, versions: Sequence[Schema]) -> int | None:
    for index, version in enumerate(versions):
        with suppress(InvalidSchema):
            if schema.is_same(version):
                return index
    return None


def _find_equivalent(new: Schema, earlier: Sequence[Schema]) -> int | None:
    new.validate()
    if new.type not in _DESCRIBED_IN_AVRO or not earlier:
        return None
    # Pulsar looks at defaults here only, so a topic's first schema may have a bad one.
    if (wanted := _parse_new(new)).bad_default:
        raise _invalid(new, f"the default of the field {wanted.bad_default[:200]} is not of the field's type")
    for index, old in enumerate(earlier):
        if old.type not in _DESCRIBED_IN_AVRO:
            continue
        try:
            known = avro_parser.parse(old.data)
        except avro_parser.AvroError:
            continue  # The strategy decides whether anything may follow it.
        if known.bad_default and len(earlier) == 1:  # Pulsar lets nothing follow it. Where something has, more may.
            raise _invalid_earlier(f"the default of the field {known.bad_default} is not of the field's type")
        if old.type == new.type and avro_parser.are_equal(known.root, wanted.root):
            return index
    return None


def check_evolution(new: Schema, earlier: Sequence[Schema], strategy: Strategy) -> None:
    """Raises unless `new` may follow the earlier versions, given oldest first."""
    if strategy != "ALWAYS_COMPATIBLE":
        _check(new, earlier if strategy.endswith("_TRANSITIVE") else earlier[-1:], strategy)


def checks_consumers_against_all(strategy: Strategy) -> bool:
    """Under any other strategy a consumer needs only to read the latest version."""
    return strategy in ("BACKWARD_TRANSITIVE", "FULL_TRANSITIVE", "ALWAYS_INCOMPATIBLE")


def check_consumer(schema: Schema, versions: Sequence[Schema], strategy: Strategy) -> None:
    """Raises unless a consumer with this schema may read a topic that has these versions, given oldest first."""
    if strategy == "ALWAYS_INCOMPATIBLE" and any(map(schema.is_identical, versions)):
        return  # Pulsar refuses even this consumer, which leaves no way to read the topic with its own schema.
    try:
        if checks_consumers_against_all(strategy):
            _check(schema, versions, strategy)
        elif strategy != "ALWAYS_COMPATIBLE":
            _check(schema, versions[-1:], "BACKWARD")
    except (InvalidSchema, _InvalidEarlierVersion):
        if _find_same(schema, versions) is None:  # As for producers, in `find_equal`.
            raise


def _check(new: Schema, earlier: Sequence[Schema], strategy: Strategy) -> None:
    for old in earlier:
        if old.type != new.type:
            raise IncompatibleSchema(
                f"Incompatible schema: exists schema type {old.type}, new schema type {new.type}. A schema cannot "
                f"change its type: one is {new.type} and the other {old.type}. Use that type, or delete the schema"
            )
    new_parts = new.parts()
    for old in earlier:
        old_parts = old.parts()
        if (old_types := [part.type for part in old_parts]) != (new_types := [part.type for part in new_parts]):
            raise IncompatibleSchema(
                "Key schemas or Value schemas are different schema type: the topic has "
                f"{', '.join(old_types)[:200]}, and this schema has {', '.join(new_types)[:200]}"
            )
        for new_part, old_part in zip(new_parts, old_parts, strict=True):
            _check_part(new_part, old_part, strategy)


def _check_part(new: Schema, old: Schema, strategy: Strategy) -> None:
    """Pulsar compares no PROTOBUF definitions, and leaves EXTERNAL ones to the registry that holds them."""
    if new.type in ("AVRO", "JSON"):
        if fault := _avro_fault(new, old, strategy):
            raise IncompatibleSchema(f"Error during schema compatibility check with strategy {strategy}: {fault[:600]}")
    elif strategy == "ALWAYS_INCOMPATIBLE" and new.type != "EXTERNAL":
        raise IncompatibleSchema("Schema compatibility strategy is ALWAYS_INCOMPATIBLE, so the schema may not change")
    elif new.type == "PROTOBUF_NATIVE" and new.data != old.data:
        name = _root_message(new)
        with _as_earlier_version():
            old_name = protobuf_native.root_message(old.data)
        if name != old_name:
            raise IncompatibleSchema(
                f"Protobuf root message change is not allowed under the '{strategy}' strategy: "
                f"the topic has {old_name[:200]}, and this schema has {name[:200]}"
            )


def _avro_fault(new: Schema, old: Schema, strategy: Strategy) -> str | None:
    if strategy == "ALWAYS_INCOMPATIBLE":
        return "the topic's schema may not change"
    if new.data == old.data:
        return None
    parsed = _parse_new(new)
    with _as_earlier_version():
        earlier = avro_parser.parse(old.data)
    try:
        if not strategy.startswith("FORWARD") and (fault := avro_resolution.why_unreadable(parsed, earlier)):
            return f"the schema cannot read messages of an earlier one: {fault}"
        if not strategy.startswith("BACKWARD") and (fault := avro_resolution.why_unreadable(earlier, parsed)):
            return f"an earlier schema cannot read messages of this one: {fault}"
    except avro_parser.AvroError as error:
        raise _invalid(new, str(error)) from None
    return None


def _parse(schema: Schema) -> avro_parser.AvroDefinition:
    try:
        return avro_parser.parse(schema.data)
    except avro_parser.AvroError as error:
        raise _invalid(schema, str(error)) from None


def _parse_new(schema: Schema) -> avro_parser.AvroDefinition:
    if (parsed := _parse(schema)).bad_name is not None:
        rule = "A name has only letters, digits, _ and $, and does not begin with a digit"
        raise _invalid(schema, f"{parsed.bad_name[:80]!r} is not a valid name. {rule}")
    return parsed


def _root_message(schema: Schema) -> str:
    try:
        return protobuf_native.root_message(schema.data)
    except ValueError as error:
        raise InvalidSchema(f"deserialize ProtobufNative Schema failed: {str(error)[:300]}") from None


@contextmanager
def _as_earlier_version() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _invalid_earlier(str(error)) from None


def _invalid_earlier(why: str) -> _InvalidEarlierVersion:
    return _InvalidEarlierVersion(
        "Incompatible schema: an earlier version is not valid, so no other can be compared with it: "
        f"{why[:300]}. Use one of the topic's versions, or delete its schema"
    )


def _invalid(schema: Schema, why: str) -> InvalidSchema:
    kind = schema.type
    return InvalidSchema(
        f"Invalid schema definition data for {kind} schema: {why[:300]}. Fix the invalid {kind} schema"
    )
