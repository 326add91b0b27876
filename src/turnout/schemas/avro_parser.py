"""Reads an Avro definition by the rules of Avro's Java library, which are those that Pulsar applies. No I/O.

Python's Avro libraries differ from it in what they accept, in what counts as equal, and in what can read what.
"""

import json
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any, Final, NoReturn

from turnout.schemas.trampoline import Steps, run

PRIMITIVES: Final = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
NO_DEFAULT: Final = object()
_TYPE_KEYS: Final = frozenset(
    {"type", "name", "namespace", "doc", "aliases", "fields", "items", "values", "size", "symbols"}
)
_FIELD_KEYS: Final = frozenset({"type", "name", "doc", "aliases", "default", "order"})
_MAX_FIXED_BYTES: Final = 2**31 - 9
_MAX_DEFAULT_STEPS: Final = 1_000_000
_canonical: Final = json.JSONEncoder(sort_keys=True).encode
_STRING_OR_COMMENT: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"?|//[^\r\n]*|/\*.*?\*/|/\*.*', re.DOTALL)
_JAVA_NUMBER: Final = re.compile(r"[+-]?(?:NaN|Infinity|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?[fFdD]?)")


class AvroError(ValueError):
    """A definition is not valid, or is too much work."""


@dataclass(eq=False, slots=True)
class AvroType:
    """One type of a parsed definition. A recursive type forms a cycle, so compare types with `are_equal`."""

    kind: str
    """A primitive's name, or record, enum, fixed, array, map or union."""
    name: str = ""
    """The full name of a record, an enum or a fixed."""
    aliases: tuple[str, ...] = ()
    properties: str = ""
    """The attributes that Avro does not reserve, such as `logicalType`, as canonical JSON."""
    fields: dict[str, "AvroField"] = field(default_factory=dict)
    parts: list["AvroType"] = field(default_factory=list)
    """A union's branches, or the one type that an array or a map holds."""
    symbols: dict[str, None] = field(default_factory=dict)
    size: int = 0

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def label(self) -> str:
        """No two branches of a union have the same."""
        return self.name or self.kind


@dataclass(eq=False, slots=True)
class AvroField:
    name: str
    type: AvroType
    default: Any
    aliases: tuple[str, ...]
    attributes: tuple[str, str, str]
    """Its order, default and properties, in the form in which they are compared."""


@dataclass(slots=True)
class AvroDefinition:
    """A parsed definition, with the faults that a new schema is refused for and a stored one is not."""

    data: bytes
    root: AvroType
    types: list[AvroType]
    """Every type but the primitives, in the order of the text."""
    bad_name: str | None
    """The first name that Avro does not allow."""
    bad_default: str | None
    """The first field whose default is not of its type."""


def parse(data: bytes) -> AvroDefinition:
    """Raises AvroError. Bad names and defaults are only noted, since stored versions may have them."""
    text = data.decode(errors="replace")
    if "//" in text or "/*" in text:
        text = _STRING_OR_COMMENT.sub(_without_comment, text)
    try:
        return _Parser().parse(data, json.loads(text, parse_constant=_refuse_constant))
    except RecursionError:
        raise AvroError("its JSON is nested too deeply. Define inner types first, and refer to them by name") from None
    except AvroError:
        raise
    except ValueError as error:
        raise AvroError(f"it is not JSON: {error}") from None


def are_equal(one: AvroType, other: AvroType) -> bool:
    """Documentation, aliases, an enum's default and the way in which a name is written make no difference."""
    pending, seen = [(one, other)], set()
    while pending:
        a, b = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if _own_attributes(a) != _own_attributes(b):
            return False
        pending += zip(_children(a), _children(b), strict=True)
    return True


def _own_attributes(of: AvroType) -> tuple[object, ...]:
    fields = [(each.name, each.attributes) for each in of.fields.values()]
    return of.kind, of.name, of.properties, of.size, list(of.symbols), len(of.parts), fields


def _children(of: AvroType) -> list[AvroType]:
    return of.parts or [each.type for each in of.fields.values()]


def _without_comment(match: re.Match[str]) -> str:
    is_open = match[0].startswith("/*") and not match[0].endswith("*/", 2)
    return match[0] if match[0].startswith('"') or is_open else " "


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} must be in quotes")


def _is_legal(name: str) -> bool:
    if name.isascii():
        return name.replace("$", "_").isidentifier()
    return not name[0].isdecimal() and all(
        c in "_$" or (c <= "\uffff" and (c.isalpha() or c.isdecimal())) for c in name
    )


def _properties(node: dict[str, Any], reserved: frozenset[str]) -> str:
    others = {key: value for key, value in node.items() if key not in reserved}
    return _canonical(others) if others else ""


def _text(node: object, key: str, of: str) -> str:
    if not isinstance(node, dict) or not isinstance(value := node.get(key), str):
        raise AvroError(f'{of} has no "{key}"')
    return value


def _aliases(node: dict[str, Any], of: str) -> list[str]:
    aliases = node.get("aliases", [])
    if not isinstance(aliases, list) or not all(isinstance(each, str) for each in aliases):
        raise AvroError(f"the aliases of {of} are not a list of names")
    return aliases


class _Parser:
    """Reads one definition.

    A name may be used before it is defined. Until the end of the text it stands as a type of the kind `reference`.
    """

    def __init__(self) -> None:
        self._named: dict[str, AvroType] = {}
        self._types: list[AvroType] = []
        self._unfinished: set[AvroType] = set()
        self._defaults = DefaultChecker(self._unfinished)
        self._primitives = {kind: AvroType(kind) for kind in PRIMITIVES}
        self._simple_unions: dict[tuple[str, ...], AvroType] = {}
        self._has_references = False
        self._bad_name: str | None = None

    def parse(self, data: bytes, node: object) -> AvroDefinition:
        root = self._resolved(run(self._type(node, "")))
        if self._has_references:
            for each in self._types:
                each.parts = list(map(self._resolved, each.parts))
                for member in each.fields.values():
                    member.type = self._resolved(member.type)
            self._defaults.check_all(self._types)
        for each in self._types:
            if each.kind == "union" and len({branch.label for branch in each.parts}) < len(each.parts):
                raise AvroError("a union has the same type twice")
        return AvroDefinition(data, root, self._types, self._bad_name, self._defaults.first_bad)

    def _resolved(self, given: AvroType) -> AvroType:
        if given.kind == "reference" and given.name not in self._named:
            raise AvroError(f"the type {given.name!r} is not defined")
        return self._named[given.name] if given.kind == "reference" else given

    def _type(self, node: Any, namespace: str) -> Steps[AvroType]:
        if isinstance(node, str):
            return self._find(node, namespace)
        if isinstance(node, list):
            if shared := self._union_of_primitives(node):
                return shared
            self._types.append(union := AvroType("union"))
            for branch in node:
                if isinstance(branch, list):
                    raise AvroError("a union holds another union")
                union.parts.append((yield self._type(branch, namespace)))
            return union
        kind = _text(node, "type", "a type")
        if kind in PRIMITIVES:
            return AvroType(kind, properties=_properties(node, _TYPE_KEYS))
        if kind in ("array", "map"):
            if (key := "items" if kind == "array" else "values") not in node:
                raise AvroError(f'a type {kind} has no "{key}"')
            self._types.append(container := AvroType(kind, properties=_properties(node, _TYPE_KEYS)))
            container.parts.append((yield self._type(node[key], namespace)))
            return container
        if kind not in ("record", "error", "enum", "fixed"):
            return self._find(kind, namespace)
        named = self._define(node, "record" if kind == "error" else kind, namespace)
        if named.kind == "record":
            yield self._read_fields(named, node.get("fields"))
        named.properties = _properties(node, _TYPE_KEYS | {"default"} if kind == "enum" else _TYPE_KEYS)
        own_namespace = named.name.rpartition(".")[0]
        named.aliases = tuple(self._full_name(each, own_namespace) for each in _aliases(node, named.name))
        return named

    def _union_of_primitives(self, branches: list[Any]) -> AvroType | None:
        """Most fields have one of a few such unions. Sharing them saves work, also for the garbage collector."""
        if not all(isinstance(each, str) and each in PRIMITIVES for each in branches):
            return None
        if (key := tuple(branches)) not in self._simple_unions:
            self._simple_unions[key] = AvroType("union", parts=[self._primitives[each] for each in key])
            self._types.append(self._simple_unions[key])
        return self._simple_unions[key]

    def _find(self, name: str, namespace: str) -> AvroType:
        full_name = f"{namespace}.{name}" if namespace and "." not in name else name
        if found := self._primitives.get(name) or self._named.get(full_name) or self._named.get(name):
            return found
        self._has_references = True
        return AvroType("reference", full_name)

    def _full_name(self, name: str, namespace: str) -> str:
        if "." in name:
            namespace, _, name = name.rpartition(".")
        self._check_name(name)
        return f"{namespace}.{name}" if namespace else name

    def _check_name(self, name: str) -> None:
        if self._bad_name is None and not _is_legal(name):
            self._bad_name = name

    def _define(self, node: dict[str, Any], kind: str, namespace: str) -> AvroType:
        namespace = node["namespace"] if isinstance(node.get("namespace"), str) else namespace
        new = AvroType(kind, self._full_name(_text(node, "name", f"a type {kind}"), namespace))
        if new.name in PRIMITIVES:
            raise AvroError(f"a type {kind} may not be named {new.name}")
        for part in new.name.split(".")[:-1]:
            self._check_name(part)
        if kind == "enum":
            self._read_symbols(new, node)
        elif kind == "fixed":
            if type(size := node.get("size")) is not int or not 0 <= size <= _MAX_FIXED_BYTES:
                raise AvroError(f'the fixed {new.name} has no valid "size"')
            new.size = size
        first = self._named.setdefault(new.name, new)
        # Java takes an enum or a fixed twice if both are the same, and a record inside one of its own name.
        is_repeatable = first in self._unfinished if kind == "record" else are_equal(first, new)
        if first is not new and not is_repeatable:
            raise AvroError(f"the type {new.name} is defined twice")
        self._types.append(new)
        return new

    def _read_symbols(self, enum: AvroType, node: dict[str, Any]) -> None:
        symbols = node.get("symbols")
        if not isinstance(symbols, list) or not all(isinstance(each, str) for each in symbols):
            raise AvroError(f'the enum {enum.name} has no list of "symbols"')
        enum.symbols = dict.fromkeys(symbols)
        if len(enum.symbols) < len(symbols):
            raise AvroError(f"the enum {enum.name} has a symbol twice")
        if isinstance(default := node.get("default"), str) and default not in enum.symbols:
            raise AvroError(f"the default of the enum {enum.name} is none of its symbols")
        for symbol in symbols:
            self._check_name(symbol)

    def _read_fields(self, record: AvroType, nodes: object) -> Steps[None]:
        if not isinstance(nodes, list):
            raise AvroError(f'the record {record.name} has no list of "fields"')
        self._unfinished.add(record)
        for node in nodes:
            self._check_name(name := _text(node, "name", f"a field of {record.name}"))
            what = f"the field {record.short_name}.{name}"
            if name in record.fields or "type" not in node:
                raise AvroError(f"{what} is there twice" if "type" in node else f'{what} has no "type"')
            held = yield self._type(node["type"], record.name.rpartition(".")[0])
            order, default = node.get("order", "ascending"), node.get("default", NO_DEFAULT)
            if not isinstance(order, str) or order.upper() not in ("ASCENDING", "DESCENDING", "IGNORE"):
                raise AvroError(f"the order of {what} must be ascending, descending or ignore")
            if held.kind in ("float", "double") and isinstance(default, str):
                if not _JAVA_NUMBER.fullmatch(default := default.strip()):
                    raise AvroError(f"the default of {what} is not a number")
                default = float(default.rstrip("fFdD"))
            shown_default = "" if default is NO_DEFAULT else "null" if default is None else _canonical(default)
            attributes = order.upper(), shown_default, _properties(node, _FIELD_KEYS)
            record.fields[name] = AvroField(name, held, default, tuple(_aliases(node, what)), attributes)
            self._defaults.check(record, record.fields[name])
        self._unfinished.remove(record)


class DefaultChecker:
    """Finds the first field whose default is not of its type, and keeps its name in `first_bad`.

    No default can be one of the `unfinished` records. One that takes the checker past `_MAX_DEFAULT_STEPS` counts as
    bad.
    """

    def __init__(self, unfinished: Container[AvroType] = ()) -> None:
        self._unfinished = unfinished
        self._steps = 0
        self.first_bad: str | None = None

    def check_all(self, types: Iterable[AvroType]) -> None:
        for record in types:
            for member in record.fields.values():
                self.check(record, member)

    def check(self, record: AvroType, member: AvroField) -> None:
        if member.default is NO_DEFAULT or self.first_bad:
            return
        try:
            fits = run(self._fits(member.type, member.default, set()))
        except AvroError:
            fits = False
        if not fits:
            self.first_bad = f"{record.short_name}.{member.name}"

    def _fits(self, held: AvroType, value: Any, filling_in: set[AvroField]) -> Steps[bool]:
        self._steps += 1
        if self._steps > _MAX_DEFAULT_STEPS:
            raise AvroError("its defaults are too large")
        if held.kind == "union":
            for branch in held.parts:
                if (yield self._fits(branch, value, filling_in)):
                    return True
            return False
        if not _IS_VALUE_OF[held.kind](value):
            return False
        if held in self._unfinished:
            raise AvroError("a default is a record that is still being defined")
        for item in (value.values() if held.kind == "map" else value) if held.parts else ():
            if not (yield self._fits(held.parts[0], item, filling_in)):
                return False
        for member in held.fields.values():
            if member.name in value:
                fits = yield self._fits(member.type, value[member.name], filling_in)
            elif member in filling_in:
                raise AvroError("a default holds itself")
            else:
                filling_in.add(member)
                fits = yield self._fits(member.type, member.default, filling_in)
                filling_in.remove(member)
            if not fits:
                return False
        return True


_IS_VALUE_OF: Final[dict[str, Callable[[Any], bool]]] = {
    "null": lambda value: value is None,
    "boolean": lambda value: type(value) is bool,
    "int": lambda value: type(value) is int and -(2**31) <= value < 2**31,
    "long": lambda value: type(value) is int and -(2**63) <= value < 2**63,
    "array": lambda value: type(value) is list,
    **dict.fromkeys(("float", "double"), lambda value: type(value) in (int, float)),
    **dict.fromkeys(("string", "bytes", "enum", "fixed"), lambda value: type(value) is str),
    **dict.fromkeys(("record", "map", "reference"), lambda value: type(value) is dict),
}
