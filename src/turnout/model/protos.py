"""Protobuf records in the metadata store and in ledgers."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from turnout.model.errors import MetadataError

M = TypeVar("M", bound=Message)


def parse(kind: type[M], data: bytes, what: str) -> M:
    try:
        message = kind.FromString(data)
    except DecodeError:
        raise MetadataError(f"{what} is damaged: it is not valid protobuf") from None
    if not message.IsInitialized():
        raise MetadataError(f"{what} is damaged: it lacks a required field")
    return message


def clone(message: M) -> M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
