"""The verbs of `topics` that show, compact, end or drop a topic's messages."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from typing import Final

import click

from turnout.cli import flag_types, status_polling
from turnout.cli.peek_output import Message, messages_of, print_messages
from turnout.cli.verb_flags import option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, on_subscription, on_topic, path
from turnout.client.admin import AdminError
from turnout.errors import TurnoutError

_PATH: Final = "/persistent/{topic}"
_SIDE: Final = click.Choice(["earliest", "latest"])


def _peek(verb: Verb, session: AdminSession, args: Args) -> None:
    def backlog() -> Iterator[Message]:
        for args.position in count(1):
            try:
                yield from messages_of(*verb.fetch(session.admin, args))
            except AdminError as error:
                if error.http_status != 404:
                    raise
                if args.position == 1 and args.subscription not in session.admin.get(
                    path(f"{_PATH}/subscriptions", args)
                ):
                    raise
                return

    print_messages(session, islice(backlog(), args.count))


def _show_entry(verb: Verb, session: AdminSession, args: Args) -> None:
    print_messages(session, messages_of(*verb.fetch(session.admin, args)))


def _await_compaction(verb: Verb, session: AdminSession, args: Args) -> None:
    while (status := verb.send(session.admin, args))["status"] == "RUNNING" and args.wait:
        time.sleep(status_polling.POLL_S)
    session.show(status, lambda _: [status["status"]])
    if status["status"] == "ERROR":
        raise TurnoutError(f"compaction failed: {status['lastError']}")


def _moment_ms(given: str) -> int:
    moment = datetime.fromisoformat(given)
    return max(0, int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000))


VERBS: Final = (
    on_subscription(
        "peek-messages",
        "Show the first messages of a backlog.",
        "GET /position/{position}",
        [option("-n --count", click.IntRange(1), "How many.", "5", default=1)],
        run=_peek,
    ),
    on_topic(
        "get-message-by-id",
        "Show the messages of one entry.",
        "GET /ledger/{ledger}/entry/{entry}",
        [
            required("-l --ledgerId ledger", click.IntRange(0), "The ledger.", "12"),
            required("-e --entryId entry", click.IntRange(0), "The entry.", "0"),
        ],
        run=_show_entry,
    ),
    on_topic(
        "examine-messages",
        "Show the nth entry from either end.",
        "GET /examinemessage",
        [
            option(
                "-i --initialPosition side",
                _SIDE,
                "Where to count from.",
                "earliest",
                default="latest",
                query="initialPosition",
            ),
            option(
                "-m --messagePosition number", click.IntRange(1), "Counted from 1.", default=1, query="messagePosition"
            ),
        ],
        run=_show_entry,
    ),
    on_topic(
        "get-message-id",
        "Show the id of the first message at or after a time.",
        "GET /messageid/{moment}",
        [
            required(
                "-d --datetime moment",
                flag_types.ValueType("date", _moment_ms),
                "As 2026-06-28T16:53:08Z.",
                "2026-06-28T16:53:08Z",
            )
        ],
        show=lambda found: ["{ledgerId}:{entryId}:{partitionIndex}".format(**found)],
    ),
    on_topic(
        "get-backlog-size",
        "Show how many bytes follow a message.",
        "PUT /backlogSize",
        [option("-m --messageId body", flag_types.POSITION, "As ledgerId:entryId.", "12:0", default="earliest")],
    ),
    on_subscription(
        "analyze-backlog",
        "Count the messages in a backlog's batches.",
        "POST /analyzeBacklog",
        [option("-p --position body", flag_types.POSITION, "Where to begin.")],
    ),
    on_topic("compact", "Start to keep only each key's last message.", "PUT /compaction"),
    on_topic(
        "compaction-status",
        "Show how the last compaction went.",
        "GET /compaction",
        [switch("-w --wait-complete wait", "Wait until it has ended.", in_example=True)],
        run=_await_compaction,
    ),
    on_topic("terminate", "Terminate a topic, so that it never takes another message.", "POST /terminate"),
    on_topic("partitioned-terminate", "Terminate every partition.", "POST /terminate/partitions"),
    on_topic("truncate", "Drop every message, acked or not.", "DELETE /truncate"),
)
