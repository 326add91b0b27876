"""`topics`."""

import time
from typing import Final

import click

from turnout.cli import value_types
from turnout.cli.params import A_BUNDLE, NAMESPACE, SUBSCRIPTION, TOPIC, option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, exactly_one, path
from turnout.client.admin import AdminClient
from turnout.config.settings import MAX_PARTITIONS
from turnout.errors import NotFound

_PATH: Final = "/persistent/{topic}"
_SUB_PATH: Final = f"{_PATH}/subscription/{{subscription}}"
_LOOKUP: Final = "/lookup/v2/topic/persistent/{topic}"

_PARTITIONS: Final = required("-p --partitions", click.IntRange(1, MAX_PARTITIONS), "How many in all.", "4")
_FORCE: Final = switch("-f --force", "Disconnect its clients.", query="force")
_AGE: Final = required("-t --expireTime age", value_types.SECONDS, "Such as 300, 10m or 3h.", "3h")
_PROPERTIES: Final = option(
    "-p --property properties", value_types.PAIRS, "May be repeated.", "team=billing", multiple=True
)
_METADATA: Final = option("-m --metadata properties", value_types.PAIRS, "A property; may be repeated.", multiple=True)
_STATS_FLAGS: Final = (
    switch("-gpb --get-precise-backlog", "Turnout's backlog is always exact.", query="getPreciseBacklog"),
    switch("-sbs --get-subscription-backlog-size", "Turnout always shows it.", query="subscriptionBacklogSize"),
    switch(
        "-etb --get-earliest-time-in-backlog", "Also show how old each backlog is.", query="getEarliestTimeInBacklog"
    ),
    switch("-ep --exclude-publishers", "Leave out the producers.", query="excludePublishers"),
    switch("-ec --exclude-consumers", "Leave out the consumers.", query="excludeConsumers"),
)
_SYSTEM: Final = switch(
    "-ist --include-system-topic", "Also those that Apache Pulsar kept for itself.", query="includeSystemTopic"
)
_DOMAINS: Final = click.Choice(["persistent", "non-persistent", "non_persistent"])
_POSITION_HELP: Final = "earliest, latest or ledgerId:entryId."


def _look_up_partitions(verb: Verb, session: AdminSession, args: Args) -> None:
    if not (count := session.admin.get(path(f"{_PATH}/partitions", args))["partitions"]):
        raise NotFound(f"{args.topic} is not partitioned. Use lookup")
    partitions = map(args.topic.partition, range(count))
    owners = {str(each): verb.send(session.admin, Args(topic=each))["brokerUrl"] for each in partitions}
    if args.sort_by_broker:
        session.show({url: [name for name in owners if owners[name] == url] for url in sorted(set(owners.values()))})
    else:
        session.show(owners, lambda _: [f"{name}    {url}" for name, url in owners.items()])


def _prepare_reset(admin: AdminClient, args: Args) -> None:
    exactly_one(age="--time", position="--messageId")(admin, args)
    if args.age is not None:
        if args.exclude:
            raise click.UsageError("--exclude-reset-position needs --messageId")
        args.timestamp = max(0, int(time.time() * 1000) - args.age * 1000)


VERBS: Final = (
    Verb(
        "list",
        "List a namespace's topics and partitions.",
        lambda a: f"GET /{a.domain.replace('_', '-')}/{{namespace}}",
        [
            NAMESPACE,
            option("-b --bundle", value_types.BUNDLE, f"Only those in this one, such as {A_BUNDLE}.", query="bundle"),
            option("-td --topic-domain domain", _DOMAINS, "Which kind of topic.", default="persistent"),
            _SYSTEM,
        ],
    ),
    Verb(
        "list-partitioned-topics",
        "List the partitioned ones.",
        "GET /persistent/{namespace}/partitioned",
        [NAMESPACE, _SYSTEM],
    ),
    Verb("create", "Add a topic.", f"PUT {_PATH}", [TOPIC, _METADATA], body=lambda a: value_types.merged(a.properties)),
    Verb("delete", "Delete a topic and its data.", f"DELETE {_PATH}", [TOPIC, _FORCE]),
    Verb(
        "create-partitioned-topic",
        "Add a partitioned topic.",
        f"PUT {_PATH}/partitions",
        [TOPIC, _PARTITIONS, _METADATA],
        body=lambda a: (
            {"partitions": a.partitions, "properties": value_types.merged(a.properties)}
            if a.properties
            else a.partitions
        ),
    ),
    Verb(
        "update-partitioned-topic",
        "Add partitions.",
        f"POST {_PATH}/partitions",
        [
            TOPIC,
            _PARTITIONS,
            switch(
                "-ulo --update-local-only", "Not on the clusters that it replicates to.", query="updateLocalTopicOnly"
            ),
        ],
        body=lambda a: a.partitions,
    ),
    Verb(
        "create-missed-partitions",
        "Create partitions that are missing.",
        f"POST {_PATH}/createMissedPartitions",
        [TOPIC],
    ),
    Verb("get-partitioned-topic-metadata", "Show the number of partitions.", f"GET {_PATH}/partitions", [TOPIC]),
    Verb(
        "delete-partitioned-topic",
        "Delete every partition and its data.",
        f"DELETE {_PATH}/partitions",
        [TOPIC, _FORCE],
    ),
    Verb("stats", "Show rates, backlogs and clients.", f"GET {_PATH}/stats", [TOPIC, *_STATS_FLAGS]),
    Verb(
        "stats-internal",
        "Show ledgers and cursors.",
        f"GET {_PATH}/internalStats",
        [TOPIC, switch("-m --metadata", "Also ask storage about each ledger.", query="metadata")],
    ),
    Verb("info-internal", "Show a topic's records in the metadata store.", f"GET {_PATH}/internal-info", [TOPIC]),
    Verb(
        "partitioned-stats",
        "Show stats summed over the partitions.",
        lambda a: f"GET {_PATH}/partitioned-stats?perPartition={str(a.per_partition).lower()}",
        [TOPIC, *_STATS_FLAGS, switch("--per-partition", "Show each partition's as well.")],
    ),
    Verb(
        "partitioned-stats-internal",
        "Show each partition's ledgers and cursors.",
        f"GET {_PATH}/partitioned-internalStats",
        [TOPIC],
    ),
    Verb("lookup", "Show the broker that serves a topic.", f"GET {_LOOKUP}", [TOPIC], answer=lambda a: a["brokerUrl"]),
    Verb(
        "partitioned-lookup",
        "Show the broker that serves each partition.",
        f"GET {_LOOKUP}",
        [TOPIC, switch("-s --sort-by-broker", "Group the partitions by broker.")],
        run=_look_up_partitions,
    ),
    Verb("bundle-range", "Show the bundle that holds a topic.", f"GET {_LOOKUP}/bundle", [TOPIC]),
    Verb("unload", "Close a topic, so that its clients reconnect.", f"PUT {_PATH}/unload", [TOPIC]),
    Verb("last-message-id", "Show the id of the last message.", f"GET {_PATH}/lastMessageId", [TOPIC]),
    Verb("trim-topic", "Drop the ledgers that nothing needs, now.", f"POST {_PATH}/trim", [TOPIC]),
    Verb("subscriptions", "List a topic's subscriptions.", f"GET {_PATH}/subscriptions", [TOPIC]),
    Verb(
        "create-subscription",
        "Add a subscription.",
        f"PUT {_SUB_PATH}",
        [
            TOPIC,
            SUBSCRIPTION,
            option("-m --messageId position", value_types.POSITION, _POSITION_HELP, default="latest"),
            _PROPERTIES,
            switch("-r --replicated", "Keep its position up in other clusters.", query="replicated"),
        ],
        body=lambda a: a.position | {"properties": value_types.merged(a.properties)},
    ),
    Verb("unsubscribe", "Delete a subscription.", f"DELETE {_SUB_PATH}", [TOPIC, SUBSCRIPTION, _FORCE]),
    Verb(
        "get-subscription-properties",
        "Show a subscription's properties.",
        f"GET {_SUB_PATH}/properties",
        [TOPIC, SUBSCRIPTION],
    ),
    Verb(
        "update-subscription-properties",
        "Replace a subscription's properties.",
        f"PUT {_SUB_PATH}/properties",
        [TOPIC, SUBSCRIPTION, _PROPERTIES, switch("-c --clear", "Remove them all.")],
        before=exactly_one(properties="--property", clear="--clear"),
        body=lambda a: value_types.merged(a.properties),
    ),
    Verb(
        "reset-cursor",
        "Move a subscription to a time or a message.",
        lambda a: f"POST {_SUB_PATH}/resetcursor" + ("" if a.position else "/{timestamp}"),
        [
            TOPIC,
            SUBSCRIPTION,
            option("-t --time age", value_types.SECONDS, "How far back, such as 100m, 3h or 2d.", "3h"),
            option("-m --messageId position", value_types.POSITION, _POSITION_HELP),
            switch("-e --exclude-reset-position exclude", "Start after that message."),
        ],
        before=_prepare_reset,
        body=lambda a: a.position and a.position | {"excluded": a.exclude},
    ),
    Verb(
        "skip",
        "Ack a subscription's next entries.",
        f"POST {_SUB_PATH}/skip/{{count}}",
        [TOPIC, SUBSCRIPTION, required("-n --count", click.IntRange(0), "How many.", "10")],
    ),
    Verb("clear-backlog", "Ack all of a subscription's backlog.", f"POST {_SUB_PATH}/skip_all", [TOPIC, SUBSCRIPTION]),
    Verb(
        "expire-messages",
        "Ack what is older than an age, or up to a message.",
        lambda a: f"POST {_SUB_PATH}/expireMessages" + ("" if a.position else "/{age}"),
        [
            TOPIC,
            SUBSCRIPTION,
            option("-t --expireTime age", value_types.SECONDS, "Such as 300, 10m or 3h.", "3h"),
            option("-p --position", value_types.POSITION, "As ledgerId:entryId."),
            switch("-e --exclude-reset-position exclude", "Keep that message."),
        ],
        before=exactly_one(age="--expireTime", position="--position"),
        body=lambda a: a.position and a.position | {"excluded": a.exclude},
    ),
    Verb(
        "expire-messages-all-subscriptions",
        "Ack what is older than an age, for every subscription.",
        f"POST {_PATH}/all_subscription/expireMessages/{{age}}",
        [TOPIC, _AGE],
    ),
)
