"""Avro's types as Arrow's, mapped as Spark's own Avro reader maps them. Pulsar describes JSON in Avro too."""

import base64
import binascii
import json
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Final, NamedTuple

import pyarrow as pa

TIMESTAMP: Final = pa.timestamp("us", "UTC")
_PLAIN: Final = {
    "null": pa.string(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
}
_PYTHON_TYPES: Final[dict[str, type | tuple[type, ...]]] = {
    **dict.fromkeys(("int", "long"), int),
    **dict.fromkeys(("float", "double"), (float, int)),
    **dict.fromkeys(("string", "enum"), str),
    **dict.fromkeys(("bytes", "fixed"), bytes),
    **dict.fromkeys(("record", "map"), dict),
    "boolean": bool,
    "array": list,
}
_PER_SECOND: Final = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_DIGITS: Final = 38


class MappedType(NamedTuple):
    type: pa.DataType
    convert: Callable[[Any], Any] | None = None
    """From a decoded value, never None, to what Arrow takes."""

    def apply(self, value: Any) -> Any:
        return value if value is None or not self.convert else self.convert(value)


def without_logical_types(node: Any) -> Any:
    """So that Avro gives plain numbers, as JSON does."""
    if isinstance(node, list):
        return [without_logical_types(each) for each in node]
    if not isinstance(node, dict):
        return node
    nested = ("type", "fields", "items", "values")
    ignored = ("logicalType", "default")  # Some clients write defaults that a strict parser refuses.
    return {k: without_logical_types(v) if k in nested else v for k, v in node.items() if k not in ignored}


class AvroTypes:
    """Maps the types of one schema. It remembers named types, since later ones may refer to them."""

    def __init__(self, is_json: bool) -> None:
        self._is_json = is_json
        self._named: dict[str, dict[str, Any]] = {}
        self._open: list[dict[str, Any]] = []

    def map(self, node: Any, namespace: str = "") -> MappedType:
        if isinstance(node, list):
            return self._union(node, namespace)
        node = self._resolved(node, namespace)
        kind, logical = node["type"], node.get("logicalType", "")
        if not isinstance(kind, str) or kind not in (*_PYTHON_TYPES, "null"):
            return self.map(kind, namespace)
        if kind == "int" and logical == "date":
            return MappedType(pa.date32(), lambda days: date.fromisoformat(days) if isinstance(days, str) else days)
        if kind == "long" and "timestamp-" in logical and (per_second := _PER_SECOND.get(logical.rpartition("-")[2])):
            return MappedType(pa.timestamp("us") if "local" in logical else TIMESTAMP, lambda v: _micros(v, per_second))
        if kind in ("bytes", "fixed") and logical == "decimal" and node["precision"] <= _MAX_DIGITS:
            scale = node.get("scale", 0)
            return MappedType(pa.decimal128(node["precision"], scale), lambda value: _decimal(value, scale))
        match kind:
            case "bytes" | "fixed":
                return MappedType(pa.binary(), _json_bytes if self._is_json else None)
            case "enum":
                return MappedType(pa.string(), str if self._is_json else None)
            case "array":
                item = self.map(node["items"], namespace)
                return MappedType(pa.list_(item.type), item.convert and (lambda items: [item.apply(v) for v in items]))
            case "map":
                item = self.map(node["values"], namespace)
                return MappedType(pa.map_(pa.string(), item.type), lambda m: [(k, item.apply(v)) for k, v in m.items()])
            case "record":
                return self._record(node, node.get("namespace") or node["name"].rpartition(".")[0] or namespace)
        return MappedType(_PLAIN[kind])

    def _resolved(self, node: Any, namespace: str) -> dict[str, Any]:
        if isinstance(node, str):
            return self._named.get(f"{namespace}.{node}") or self._named.get(node) or self._primitive(node)
        if "name" in node:
            name = node["name"] if "." in node["name"] else f"{node.get('namespace') or namespace}.{node['name']}"
            self._named[name] = self._named[name.rpartition(".")[2]] = node
        return dict(node) if "name" not in node else node

    @staticmethod
    def _primitive(name: str) -> dict[str, Any]:
        if name not in (*_PLAIN, "bytes"):
            raise ValueError(f"it uses the type {name!r} without defining it")
        return {"type": name}

    def _record(self, node: dict[str, Any], namespace: str) -> MappedType:
        if any(node is outer for outer in self._open):  # No column can hold itself.
            return MappedType(pa.string(), lambda value: json.dumps(value, default=lambda raw: raw.hex()))
        self._open.append(node)
        fields = [(each, self.map(each["type"], namespace)) for each in node["fields"]]
        self._open.pop()
        # A message of an earlier version is read by name, with this version's aliases and defaults.
        repairs = [
            (each["name"], each.get("aliases", ()), _default(each.get("default"), mapped), mapped.convert)
            for each, mapped in fields
            if mapped.convert or each.get("aliases") or each.get("default") is not None
        ]

        def convert(record: dict[str, Any]) -> dict[str, Any]:
            for name, aliases, default, convert_field in repairs:
                if name not in record and (old := next((a for a in aliases if a in record), None)):
                    record[name] = record[old]
                if name not in record:
                    record[name] = default
                elif convert_field and record[name] is not None:
                    record[name] = convert_field(record[name])
            return record

        return MappedType(
            pa.struct([(each["name"], mapped.type) for each, mapped in fields]), convert if repairs else None
        )

    def _union(self, nodes: list[Any], namespace: str) -> MappedType:
        branches = [(self._resolved(each, namespace), self.map(each, namespace)) for each in nodes]
        branches = [(node, mapped) for node, mapped in branches if node["type"] != "null"]
        if len(branches) < 2:
            return branches[0][1] if branches else MappedType(_PLAIN["null"])
        if (types := {mapped.type for _, mapped in branches}) == {pa.int32(), pa.int64()}:
            return MappedType(pa.int64())
        if types == {pa.float32(), pa.float64()}:
            return MappedType(pa.float64())

        def convert(value: Any) -> dict[str, Any]:
            number = max(range(len(branches)), key=lambda number: _fit(value, branches[number][0]))
            return {f"member{number}": branches[number][1].apply(value)}

        return MappedType(pa.struct([(f"member{n}", mapped.type) for n, (_, mapped) in enumerate(branches)]), convert)


def _fit(value: Any, node: dict[str, Any]) -> float:
    """How well a value suits a branch of a union. JSON does not say which branch was meant."""
    kind = str(node["type"])
    fits = isinstance(value, _PYTHON_TYPES.get(kind, ())) and isinstance(value, bool) == (kind == "boolean")
    if not fits:
        return -1
    if kind == "record":
        names = {each["name"] for each in node["fields"]}
        return 2 * len(names & value.keys()) / max(1, len(names | value.keys()))
    if kind == "enum":
        return 2 if value in node["symbols"] else -1
    if kind == "int":
        return 1 if -(2**31) <= value < 2**31 else -1
    return 0.5 if kind == "map" or (kind in ("float", "double") and isinstance(value, int)) else 1


def _default(given: Any, mapped: MappedType) -> Any:
    """Avro spells bytes as Latin-1 in a default. One that does not suit its field gives null."""
    if isinstance(given, str) and (mapped.type == pa.binary() or pa.types.is_decimal(mapped.type)):
        given = given.encode("latin-1", errors="replace")
    try:
        pa.array([value := mapped.apply(given)], mapped.type)
    except (ValueError, TypeError, AttributeError, ArithmeticError):
        return None
    return value


def _micros(value: Any, per_second: int) -> int:
    if isinstance(value, str):
        moment = datetime.fromisoformat(value)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return int(value * 10**6 // per_second)


def _decimal(value: Any, scale: int) -> Decimal:
    return Decimal(f"{int.from_bytes(value, signed=True)}e-{scale}" if isinstance(value, bytes) else str(value))


def _json_bytes(value: Any) -> Any:
    """Java's client writes Base64, and Python's the text itself."""
    try:
        return base64.b64decode(value, validate=True) if isinstance(value, str) else value
    except (binascii.Error, ValueError):
        return value.encode()
