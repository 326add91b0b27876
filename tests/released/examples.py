"""Makes example values of a type. The same type always gives the same values."""

import dataclasses
import enum
import zlib

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from msgspec import inspect as types


def of_type(kind):
    """Between them they have every field set, every default, and every member of each enum and union."""
    described, maker, turn = types.type_info(kind), _Maker(), 0
    while turn < maker.turns:
        yield _built(maker.make(described, "value", turn), kind)
        turn += 1
    yield _built(_Maker(only_required=True).make(described, "value", 0), kind)


def _built(fields, kind):
    """As a broker would hold it after reading it, when a float's default of 0 has become 0.0."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(msgspec.convert(fields, kind)), type=kind)


def of_message(message):
    """Sets every field of a protobuf message."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type:
            of_message(value.add() if field.is_repeated else value)
            continue
        example = {
            FieldDescriptor.TYPE_STRING: field.name,
            FieldDescriptor.TYPE_BYTES: b"\xff" + field.name.encode(),
            FieldDescriptor.TYPE_BOOL: True,
        }.get(field.type, -_number(field.name))  # A negative number tells the kinds of integer apart.
        if field.is_repeated:
            value.extend([example, example])
        else:
            setattr(message, field.name, example)
    return message


def _number(name):
    return 2 + zlib.crc32(name.encode()) % 9000


class _Maker:
    """A set gets one member, since the order of more would vary from run to run."""

    def __init__(self, only_required=False):
        self.turns = 1
        """How many values it takes to go through the longest choice that has been met."""
        self._only_required = only_required
        self._inside = []

    def make(self, kind, name, turn):
        match kind:
            case types.StructType() | types.DataclassType():
                return self._fields(kind, turn)
            case types.NamedTupleType():
                return [self.make(field.type, f"{name}.{field.name}", turn) for field in kind.fields]
            case types.TupleType():
                return [self.make(each, f"{name}.{at}", turn) for at, each in enumerate(kind.item_types)]
            case types.CollectionType():
                return [self.make(kind.item_type, name, turn)]
            case types.DictType():
                return {self.make(kind.key_type, "key", turn): self.make(kind.value_type, name, turn)}
            case types.UnionType():
                # A type may hold itself, and an enum inside a union must get each of its own turns.
                members = [each for each in kind.types if getattr(each, "cls", None) not in self._inside[:-1]]
                inner = _Maker(self._only_required)
                inner._inside = self._inside
                value = inner.make(members[turn % len(members)], name, turn // len(members))
                self.turns = max(self.turns, inner.turns * len(members))
                return value
            case types.EnumType():
                return self._choose(list(kind.cls), turn).value
            case types.LiteralType():
                return self._choose(kind.values, turn)
            case types.BoolType():
                return self._choose([True, False], turn + _number(name))
            case types.IntType():
                return _number(name)
            case types.FloatType():
                return _number(name) + 0.5
            case types.StrType():
                return "0123456789abcdef" if kind.pattern else f"{name} é"
            case types.BytesType():
                return b"\xff" + name.encode()
            case types.AnyType():
                return {"any": [1, "two", None]}
            case types.NoneType():
                return None
        raise TypeError(f"cannot make an example of {kind}. Add a case for it to {__name__}")

    def _fields(self, kind, turn):
        fields = [each for each in kind.fields if each.required or not (self._only_required or each.name == "format")]
        self._inside.append(kind.cls)
        made = {each.encode_name: self.make(each.type, each.encode_name, turn) for each in fields}
        self._inside.pop()
        return made

    def _choose(self, choices, turn):
        self.turns = max(self.turns, len(choices))
        return choices[turn % len(choices)]


def plain(value):
    """As JSON can hold it, under the names that are sent, and with the defaults that an encoder may leave out."""
    match value:
        case msgspec.Struct():
            return {each.encode_name: plain(getattr(value, each.name)) for each in msgspec.structs.fields(value)}
        case enum.Enum():
            return value.value
        case bytes():
            return {"hex": value.hex()}
        case dict():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain(each) for each in value]
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return value
