"""The verbs of `topics` that show, compact, end or drop a topic's messages, and those for properties."""

import base64
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, Final

import click

from turnout.cli import text, values
from turnout.cli.verbs import Args, Session, Verb, argument, option, path, switch
from turnout.client.admin import AdminError
from turnout.model.errors import TurnoutError
from turnout.protocol import batches, entries
from turnout.protocol.pb.wire_pb2 import EntryHeader

_PATH: Final = "/persistent/{topic}"
_NAMESPACE_PATH: Final = "/namespaces/{namespace}"
_TOPIC: Final = argument("topic", values.TOPIC)
_NAMESPACE: Final = argument("namespace", values.NAMESPACE)
_SUB: Final = (_TOPIC, option("-s --subscription", values.SUBSCRIPTION, "The subscription.", required=True))
_KEY: Final = option("-k --key", values.TEXT, "The property.", required=True)
_SIDE: Final = click.Choice(["earliest", "latest"])
_POLL_S: Final = 0.2

Message = dict[str, Any]


def _fetch(session: Session, template: str, args: Args, **query: object) -> Iterator[Message]:
    """The messages of one entry."""
    headers, payload = session.admin.exchange("GET", path(template, args), **query)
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
                yield from _fetch(session, f"{_PATH}/subscription/{{subscription}}/position/{{position}}", args)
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
    query = {parameter: getattr(args, flag) for parameter, flag in verb.query.items()}
    _print(session, list(_fetch(session, str(verb.route).split()[1], args, **query)))


def _await_compaction(verb: Verb, session: Session, args: Args) -> None:
    while (status := verb.send(session.admin, args))["status"] == "RUNNING" and args.wait:
        time.sleep(_POLL_S)
    session.show(status, lambda _: [status["status"]])
    if status["status"] == "ERROR":
        raise TurnoutError(f"compaction failed: {status['lastError']}")


def _moment_ms(given: str) -> int:
    moment = datetime.fromisoformat(given)
    return max(0, int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000))


TOPIC_VERBS: Final = (
    Verb(
        "peek-messages",
        "Show the first messages of a backlog.",
        "GET",
        [*_SUB, option("-n --count", click.IntRange(1), "How many.", default=1)],
        run=_peek,
    ),
    Verb(
        "get-message-by-id",
        "Show the messages of one entry.",
        f"GET {_PATH}/ledger/{{ledger}}/entry/{{entry}}",
        [
            _TOPIC,
            option("-l --ledgerId ledger", click.IntRange(0), "The ledger.", required=True),
            option("-e --entryId entry", click.IntRange(0), "The entry.", required=True),
        ],
        run=_show_entry,
    ),
    Verb(
        "examine-messages",
        "Show the nth entry from either end.",
        f"GET {_PATH}/examinemessage",
        [
            _TOPIC,
            option("-i --initialPosition side", _SIDE, "Where to count from.", default="latest"),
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
            _TOPIC,
            option("-d --datetime moment", values.Value("date", _moment_ms), "As 2026-06-28T16:53:08Z.", required=True),
        ],
        show=lambda found: ["{ledgerId}:{entryId}:{partitionIndex}".format(**found)],
    ),
    Verb(
        "get-backlog-size",
        "Show how many bytes follow a message.",
        f"PUT {_PATH}/backlogSize",
        [_TOPIC, option("-m --messageId position", values.POSITION, "As ledgerId:entryId.", default="earliest")],
        body=lambda a: a.position,
    ),
    Verb(
        "analyze-backlog",
        "Count the messages in a backlog's batches.",
        f"POST {_PATH}/subscription/{{subscription}}/analyzeBacklog",
        [*_SUB, option("-p --position", values.POSITION, "Where to begin.")],
        body=lambda a: a.position,
    ),
    Verb("compact", "Start to keep only each key's last message.", f"PUT {_PATH}/compaction", [_TOPIC]),
    Verb(
        "compaction-status",
        "Show how the last compaction went.",
        f"GET {_PATH}/compaction",
        [_TOPIC, switch("-w --wait-complete wait", "Wait until it has ended.")],
        run=_await_compaction,
    ),
    Verb("terminate", "Take no more messages, ever.", f"POST {_PATH}/terminate", [_TOPIC]),
    Verb("partitioned-terminate", "Terminate every partition.", f"POST {_PATH}/terminate/partitions", [_TOPIC]),
    Verb("truncate", "Drop every message, acked or not.", f"DELETE {_PATH}/truncate", [_TOPIC]),
    Verb("get-properties", "Show a topic's properties.", f"GET {_PATH}/properties", [_TOPIC]),
    Verb(
        "update-properties",
        "Add or change properties.",
        f"PUT {_PATH}/properties",
        [_TOPIC, option("-p --property properties", values.PAIRS, "May be repeated.", multiple=True, required=True)],
        body=lambda a: values.merged(a.properties),
    ),
    Verb("remove-properties", "Remove a property.", f"DELETE {_PATH}/properties", [_TOPIC, _KEY], query={"key": "key"}),
)

NAMESPACE_VERBS: Final = (
    Verb("get-properties", "Show a namespace's properties.", f"GET {_NAMESPACE_PATH}/properties", [_NAMESPACE]),
    Verb(
        "set-properties",
        "Add or change properties.",
        f"PUT {_NAMESPACE_PATH}/properties",
        [_NAMESPACE, option("-p --properties", values.PAIRS, "As a=1,b=2.", multiple=True, required=True)],
        body=lambda a: values.merged(a.properties),
    ),
    Verb("clear-properties", "Remove every property.", f"DELETE {_NAMESPACE_PATH}/properties", [_NAMESPACE]),
    Verb("get-property", "Show one property.", f"GET {_NAMESPACE_PATH}/property/{{key}}", [_NAMESPACE, _KEY]),
    Verb(
        "set-property",
        "Add or change one property.",
        f"PUT {_NAMESPACE_PATH}/properties",
        [_NAMESPACE, _KEY, option("-v --value", values.TEXT, "Its value.", required=True)],
        body=lambda a: {a.key: a.value},
    ),
    Verb("remove-property", "Remove one property.", f"DELETE {_NAMESPACE_PATH}/property/{{key}}", [_NAMESPACE, _KEY]),
)
