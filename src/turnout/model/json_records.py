"""JSON records in the metadata store."""

from typing import Any, Final, TypeVar

import msgspec

from turnout.errors import MetadataError, NewerFormat

FORMAT: Final = 1
T = TypeVar("T")


class TurnoutRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of Turnout's own records. Those that Pulsar also has carry no version."""

    format: int = FORMAT


def decode(data: bytes, kind: type[T], path: str) -> T:
    if issubclass(kind, TurnoutRecord) and (found := format_of(data, path)) > FORMAT:
        raise NewerFormat(f"the record {path}", found, FORMAT)
    return _decode(data, kind, path)


def format_of(data: bytes, path: str) -> int:
    return _decode(data, TurnoutRecord, path).format


def _decode(data: bytes, kind: type[T], path: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise MetadataError(f"the record {path} is damaged: {error}") from None


def encode(record: object) -> bytes:
    return msgspec.json.encode(record)


def merge(data: bytes, changes: dict[str, Any]) -> bytes:
    """Changes some keys of a JSON object and keeps the rest, known to us or not. None removes a key."""
    merged = msgspec.json.decode(data or b"{}", type=dict[str, Any]) | changes
    return encode({key: value for key, value in merged.items() if value is not None})
