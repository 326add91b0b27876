"""Prints the messages that a peek returns. It holds one entry at a time, and writes each payload in slices."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any, Final

import click

from turnout.cli import terminal_text
from turnout.cli.verbs import AdminSession
from turnout.errors import TurnoutError
from turnout.protocol import batches

Message = dict[str, Any]

_SLICE_BYTES: Final = 48 * 1024
"""A multiple of a hex row's 16 bytes, and of the 3 that base64 encodes at a time."""


def messages_of(headers: dict[str, str], payload: bytes) -> Iterator[Message]:
    """Those of one entry."""
    lines = {name.removeprefix("x-pulsar-"): value for name, value in headers.items()}
    whole = {"messageId": lines.get("message-id", ""), "publishTime": lines.get("publish-time")}
    if "num-batch-message" not in lines or lines.get("is-encrypted") == "true":
        properties = json.loads(lines.get("property", "{}"))
        yield whole | {"key": lines.get("partition-key"), "properties": properties, "data": payload}
        return
    try:
        for index, (item, stored) in enumerate(batches.split(payload, int(lines["num-batch-message"]))):
            if not item.compacted_out:
                yield whole | {
                    "messageId": f"{whole['messageId']}:{index}",
                    "key": item.key.decode(errors="replace") if item.HasField("key") else None,
                    "properties": {str(pair.key): str(pair.value) for pair in item.properties},
                    "data": memoryview(stored)[len(stored) - item.value_size :],
                }
    except ValueError as error:
        raise TurnoutError(f"cannot show entry {whole['messageId']}: {error}") from None


def print_messages(session: AdminSession, messages: Iterable[Message]) -> None:
    for part in _as_json(messages) if session.as_json else _as_text(messages):
        click.echo(part, nl=False)


def _as_json(messages: Iterable[Message]) -> Iterator[str]:
    before = "["
    for message in messages:
        data = message.pop("data")
        yield before + terminal_text.plain(json.dumps(message | {"data": ""})).removesuffix('"}')
        for start in range(0, len(data), _SLICE_BYTES):
            yield base64.b64encode(data[start : start + _SLICE_BYTES]).decode()
        yield '"}'
        before = ", "
        del data  # Before the next entry is fetched.
    yield "[]\n" if before == "[" else "]\n"


def _as_text(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        lines = [f"Message ID: {message['messageId']}", f"Publish time: {message['publishTime']}"]
        lines += [] if message["key"] is None else [f"Key: {message['key']}"]
        lines += [f"Property: {key}={value}" for key, value in message["properties"].items()]
        yield "".join(f"{terminal_text.plain(line)}\n" for line in lines)
        yield from _hex_dump(message.pop("data"))
        yield "\n"


def _hex_dump(data: bytes | memoryview) -> Iterator[str]:
    for start in range(0, len(data), _SLICE_BYTES):
        yield "\n".join(terminal_text.hex_rows(bytes(data[start : start + _SLICE_BYTES]), start)) + "\n"
