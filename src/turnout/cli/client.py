"""`turnout client`: a producer and a consumer for the shell, with pulsar-client's flags."""

import contextlib
import itertools
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import click

from turnout.cli import credentials, flag_types, terminal_text
from turnout.cli.official_client import OfficialClient, parse_service_url
from turnout.cli.terminal_text import example
from turnout.cli.value_schemas import VALUE_SCHEMA, ValueSchema
from turnout.client.credentials import Credentials
from turnout.errors import TurnoutError
from turnout.net.urls import HostAddress
from turnout.plurals import portion
from turnout.protocol.names import TopicName

T = TypeVar("T")

_POLL_MS: Final = 200
"""The client library does not return to Python for a signal, so Ctrl-C is noticed between waits."""


def _rate(value: str) -> float:
    if not 0 <= (rate := float(value)) < math.inf:
        raise ValueError(f"{value!r} is not a number of messages a second")
    return rate


_rate_option: Final = click.option(
    "-r", "--rate", type=flag_types.ValueType("number", _rate), default=0, help="Messages a second; 0 for no limit."
)


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


@click.group(
    context_settings={"show_default": True},
    epilog=example("client --url pulsar://localhost:6650 produce orders -m hello"),
)
@click.option(
    "--url",
    type=flag_types.ValueType("url", parse_service_url),
    default="pulsar://localhost:6650",
    envvar="TURNOUT_SERVICE_URL",
    show_envvar=True,
    help="The service URL.",
)
@credentials.options()
@click.pass_context
def client(ctx: click.Context, url: Sequence[HostAddress], credentials: Credentials) -> None:
    """Produce and consume messages, with pulsar-client's flags."""
    ctx.obj = OfficialClient(url, credentials)


@client.command(epilog=example("client produce orders --messages one,two,three --key customer-7"))
@click.argument("topic", type=flag_types.TOPIC)
@click.option("-m", "--messages", multiple=True, help="The messages, with the separator between them.")
@click.option(
    "-f", "--files", type=flag_types.FILES, multiple=True, help="Files, separated by commas. Each is one message."
)
@click.option("-n", "--num-produce", type=click.IntRange(1), default=1, help="How many times to send them.")
@click.option(
    "-s", "--separator", default=",", help="What separates the messages. Give '' to send the text as one message."
)
@click.option("-k", "--key", type=flag_types.TEXT, help="Every message's key.")
@click.option(
    "-p", "--properties", type=flag_types.PAIRS, multiple=True, help="Every message's properties, such as a=1,b=2."
)
@click.option("-vs", "--value-schema", type=VALUE_SCHEMA, default="bytes", help="bytes, string, json:DEF or avro:DEF.")
@click.option("-db", "--disable-batching", is_flag=True, help="Send each message as an entry of its own.")
@click.option("-c", "--chunking", is_flag=True, help="Split a message that is too large into chunks.")
@_rate_option
@click.pass_obj
def produce(
    service: OfficialClient,
    topic: TopicName,
    messages: Sequence[str],
    files: Sequence[Sequence[bytes]],
    num_produce: int,
    separator: str,
    key: str | None,
    properties: Sequence[Mapping[str, str]],
    value_schema: ValueSchema,
    disable_batching: bool,
    chunking: bool,
    rate: float,
) -> None:
    """Send messages, and wait for their receipts."""
    import pulsar

    given = [os.fsencode(each) for flag in messages for each in (flag.split(separator) if separator else [flag])]
    if not (bodies := [value_schema.encode(body) for body in itertools.chain(given, *files)]):
        raise click.UsageError("give --messages or --files")
    results: list[Any] = []
    with service.connect(f"produce to {topic}") as connection:
        producer = connection.create_producer(
            str(topic),
            schema=value_schema.for_client(),
            batching_enabled=not (disable_batching or chunking),
            chunking_enabled=chunking,
            block_if_queue_full=True,
        )
        sent, details = 0, {"partition_key": key, "properties": flag_types.merged(properties)}
        for body in _paced(itertools.chain.from_iterable(itertools.repeat(bodies, num_produce)), rate):
            producer.send_async(body, lambda result, _: results.append(result), **details)
            sent += 1
            if results and results[-1] != pulsar.Result.Ok:
                break
        # The receipts say which sends failed, and why.
        with contextlib.suppress(pulsar.PulsarException):
            producer.flush()
        while len(results) < sent:
            time.sleep(0.001)
    if failures := [result.name for result in results if result != pulsar.Result.Ok]:
        cure = ". Add --chunking" if failures[0] == "MessageTooBig" else ""
        stored = f"the broker confirmed {portion(sent - len(failures), len(bodies) * num_produce, 'message')}"
        raise TurnoutError(f"cannot produce to {topic}: {failures[0]}; {stored}{cure}")
    click.echo(f"{sent} messages successfully produced")


@client.command(epilog=example("client consume orders -s billing -p Earliest -n 3"))
@click.argument("topic", type=flag_types.TEXT)
@click.option("-s", "--subscription-name", "name", type=flag_types.SUBSCRIPTION, required=True)
@click.option(
    "-t",
    "--subscription-type",
    "kind",
    type=_choice("Exclusive", "Shared", "Failover", "Key_Shared"),
    default="Exclusive",
)
@click.option(
    "-p",
    "--subscription-position",
    "position",
    type=_choice("Latest", "Earliest"),
    default="Latest",
    help="Where a new subscription starts.",
)
@click.option(
    "-n", "--num-messages", type=click.IntRange(0), default=1, help="How many messages to consume; 0 for no limit."
)
@click.option(
    "-q",
    "--queue-size",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    help="The size of the receiver queue; 0 for the client's default.",
)
@click.option("--regex", is_flag=True, help="TOPIC is a pattern within one namespace.")
@click.option("--hex", "as_hex", is_flag=True, help="Show content as a hex dump.")
@click.option("--hide-content", is_flag=True, help="Only count the messages.")
@_rate_option
@click.pass_obj
def consume(
    service: OfficialClient,
    topic: str,
    name: str,
    kind: str,
    position: str,
    num_messages: int,
    queue_size: int,
    regex: bool,
    as_hex: bool,
    hide_content: bool,
    rate: float,
) -> None:
    """Print messages, and ack each one that was printed."""
    import pulsar

    try:
        source = re.compile(topic) if regex else str(TopicName.parse_any(topic))
    except (ValueError, re.error) as error:
        raise click.BadParameter(str(error), param_hint="TOPIC") from None
    count = 0
    with service.connect(f"consume from {topic}") as connection:
        consumer = connection.subscribe(
            source,
            name,
            getattr(pulsar.ConsumerType, kind.replace("_", "")),
            initial_position=getattr(pulsar.InitialPosition, position),
            # Without it, stopping inside a batch would bring the whole batch again.
            batch_index_ack_enabled=True,
            **({"receiver_queue_size": queue_size} if queue_size else {}),
        )
        try:
            for message in _paced(itertools.islice(_deliveries(consumer), num_messages or None), rate):
                if not hide_content:
                    click.echo(f"----- got message -----\n{_described(message, as_hex)}")
                consumer.acknowledge(message)
                count += 1
        except KeyboardInterrupt:
            if num_messages:
                raise
    click.echo(f"{count} messages successfully consumed", err=True)


def _deliveries(consumer: Any) -> Iterator[Any]:
    import pulsar

    while True:
        with contextlib.suppress(pulsar.Timeout):
            yield consumer.receive(_POLL_MS)


def _described(message: Any, as_hex: bool) -> str:
    try:
        properties = ", ".join(f"{key}={value}" for key, value in message.properties().items())
        heading = f"key:[{message.partition_key() or 'null'}], properties:[{properties}]"
    except UnicodeError:
        heading = "key and properties:[not UTF-8]"
    return f"{terminal_text.plain(heading)}, content:{terminal_text.content(message.data(), as_hex)}"


def _paced(items: Iterable[T], rate: float) -> Iterator[T]:
    due_s = time.monotonic()
    for item in items:
        if rate:
            time.sleep(max(0, due_s - time.monotonic()))
            due_s = max(due_s + 1 / rate, time.monotonic())
        yield item
