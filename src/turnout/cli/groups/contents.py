"""The verbs of `topics` that show, compact, end or drop a topic's messages."""

import base64
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, Final

import click

from turnout.cli import polling, text, values
from turnout.cli.params import (
    SUBSCRIPTION,
    TOPIC,
    option,
    switch,
)
from turnout.cli.verbs import Args, Session, Verb, path
from turnout.client.admin import AdminError
from turnout.model.errors import TurnoutError
from turnout.protocol import batches, entries
from turnout.protocol.pb.wire_pb2 import EntryHeader

_PATH: Final = "/persistent/{topic}"
_SIDE: Final = click.Choice(["earliest", "latest"])

Message = dict[str, Any]


def _messages(headers: dict[str, str], payload: bytes) -> Iterator[Message]:
    """Those of one entry."""
    lines = {name.removeprefix("x-pulsar-"): value for name, value in headers.items()}
    whole = {"messageId": lines.get("message-id", ""), "publishTime": lines.get("publish-time")}
    if "num-batch-message" not in lines or lines.get("is-encrypted") == "true":
        yield whole | {
            "key": lines.get("partition-key"),
            "properties": json.loads(lines.get("property", "{}")),
            "data": payload,
        }
        return
    header = EntryHeader(producer_name="", sequence_id=0, publish_time_ms=0, batch_size=int(lines["num-batch-message"]))
    try:
        members = batches.members(header, entries.build(header, payload))
    except ValueError as error:
        raise TurnoutError(f"cannot show entry {whole['messageId']}: {error}") from None
    for index, (item, stored) in enumerate(members):
        if not item.compacted_out:
            yield whole | {
                "messageId": f"{whole['messageId']}:{index}",
                "key": item.key.decode(errors="replace") if item.HasField("key") else None,
                "properties": {str(pair.key): str(pair.value) for pair in item.properties},
                "data": stored[len(stored) - item.value_size :],
            }


def _print(session: Session, messages: list[Message]) -> None:
    def lines(_: object) -> Iterator[str]:
        for each in messages:
            yield from (f"Message ID: {each['messageId']}", f"Publish time: {each['publishTime']}")
            yield from [] if each["key"] is None else [f"Key: {each['key']}"]
            yield from (f"Property: {key}={value}" for key, value in each["properties"].items())
            yield from (*text.content(each["data"], as_hex=True).split("\n")[1:], "")

    session.show([each | {"data": base64.b64encode(each["data"]).decode()} for each in messages], lines)


def _peek(verb: Verb, session: Session, args: Args) -> None:
    def backlog() -> Iterator[Message]:
        for args.position in count(1):
            try:
                yield from _messages(*verb.fetch(session.admin, args))
            except AdminError as error:
                if error.http_status != 404:
                    raise
                if args.position == 1 and args.subscription not in session.admin.get(
                    path(f"{_PATH}/subscriptions", args)
                ):
                    raise
                return

    _print(session, list(islice(backlog(), args.count)))


def _show_entry(verb: Verb, session: Session, args: Args) -> None:
    _print(session, list(_messages(*verb.fetch(session.admin, args))))


def _await_compaction(verb: Verb, session: Session, args: Args) -> None:
    while (status := verb.send(session.admin, args))["status"] == "RUNNING" and args.wait:
        time.sleep(polling.POLL_S)
    session.show(status, lambda _: [status["status"]])
    if status["status"] == "ERROR":
        raise TurnoutError(f"compaction failed: {status['lastError']}")


def _moment_ms(given: str) -> int:
    moment = datetime.fromisoformat(given)
    return max(0, int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000))


VERBS: Final = (
    Verb(
        "peek-messages",
        "Show the first messages of a backlog.",
        f"GET {_PATH}/subscription/{{subscription}}/position/{{position}}",
        [TOPIC, SUBSCRIPTION, option("-n --count", click.IntRange(1), "How many.", "5", default=1)],
        run=_peek,
    ),
    Verb(
        "get-message-by-id",
        "Show the messages of one entry.",
        f"GET {_PATH}/ledger/{{ledger}}/entry/{{entry}}",
        [
            TOPIC,
            option("-l --ledgerId ledger", click.IntRange(0), "The ledger.", "12", required=True),
            option("-e --entryId entry", click.IntRange(0), "The entry.", "0", required=True),
        ],
        run=_show_entry,
    ),
    Verb(
        "examine-messages",
        "Show the nth entry from either end.",
        f"GET {_PATH}/examinemessage",
        [
            TOPIC,
            option("-i --initialPosition side", _SIDE, "Where to count from.", "earliest", default="latest"),
            option("-m --messagePosition number", click.IntRange(1), "Counted from 1.", default=1),
        ],
        query={"initialPosition": "side", "messagePosition": "number"},
        run=_show_entry,
    ),
    Verb(
        "get-message-id",
        "Show the id of the first message at or after a time.",
        f"GET {_PATH}/messageid/{{moment}}",
        [
            TOPIC,
            option(
                "-d --datetime moment",
                values.Value("date", _moment_ms),
                "As 2026-06-28T16:53:08Z.",
                "2026-06-28T16:53:08Z",
                required=True,
            ),
        ],
        show=lambda found: ["{ledgerId}:{entryId}:{partitionIndex}".format(**found)],
    ),
    Verb(
        "get-backlog-size",
        "Show how many bytes follow a message.",
        f"PUT {_PATH}/backlogSize",
        [TOPIC, option("-m --messageId position", values.POSITION, "As ledgerId:entryId.", "12:0", default="earliest")],
        body=lambda a: a.position,
    ),
    Verb(
        "analyze-backlog",
        "Count the messages in a backlog's batches.",
        f"POST {_PATH}/subscription/{{subscription}}/analyzeBacklog",
        [TOPIC, SUBSCRIPTION, option("-p --position", values.POSITION, "Where to begin.")],
        body=lambda a: a.position,
    ),
    Verb("compact", "Start to keep only each key's last message.", f"PUT {_PATH}/compaction", [TOPIC]),
    Verb(
        "compaction-status",
        "Show how the last compaction went.",
        f"GET {_PATH}/compaction",
        [TOPIC, switch("-w --wait-complete wait", "Wait until it has ended.", in_example=True)],
        run=_await_compaction,
    ),
    Verb("terminate", "Take no more messages, ever.", f"POST {_PATH}/terminate", [TOPIC]),
    Verb("partitioned-terminate", "Terminate every partition.", f"POST {_PATH}/terminate/partitions", [TOPIC]),
    Verb("truncate", "Drop every message, acked or not.", f"DELETE {_PATH}/truncate", [TOPIC]),
)
