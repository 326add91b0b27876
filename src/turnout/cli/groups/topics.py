"""`turnout admin topics`: the verbs for topics, their partitions and their subscriptions."""

import time
from typing import Final

import click

from turnout.cli import flag_types
from turnout.cli.verb_flags import A_BUNDLE, NAMESPACE, TOPIC, option, pairs, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, exactly_one, on_subscription, on_topic, path
from turnout.client.admin import AdminClient
from turnout.config.settings import MAX_PARTITIONS
from turnout.errors import NotFound

_LOOKUP: Final = "/lookup/v2/topic/persistent/{topic}"

_PARTITIONS: Final = required(
    "-p --partitions", click.IntRange(1, MAX_PARTITIONS), "The total number of partitions.", "4"
)
_FORCE: Final = switch("-f --force", "Disconnect its clients.", query="force")
_AGE: Final = required("-t --expireTime age", flag_types.SECONDS, "Such as 300, 10m or 3h.", "3h")
_PROPERTIES: Final = pairs("-p --property body", "May be repeated.", "team=billing")
_METADATA: Final = pairs("-m --metadata body", "A property; may be repeated.")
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
    "-ist --include-system-topic", "Also list the system topics that Apache Pulsar created.", query="includeSystemTopic"
)
_DOMAINS: Final = click.Choice(["persistent", "non-persistent", "non_persistent"])
_POSITION_HELP: Final = "earliest, latest or ledgerId:entryId."


def _look_up_partitions(verb: Verb, session: AdminSession, args: Args) -> None:
    if not (count := session.admin.get(path("/persistent/{topic}/partitions", args))["partitions"]):
        raise NotFound(f"{args.topic} is not partitioned. Use `topics lookup`")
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
            option("-b --bundle", flag_types.BUNDLE, f"Only those in this bundle, such as {A_BUNDLE}.", query="bundle"),
            option("-td --topic-domain domain", _DOMAINS, "Which kind of topic.", default="persistent"),
            _SYSTEM,
        ],
    ),
    Verb(
        "list-partitioned-topics",
        "List a namespace's partitioned topics.",
        "GET /persistent/{namespace}/partitioned",
        [NAMESPACE, _SYSTEM],
    ),
    on_topic("create", "Add a topic.", "PUT", [_METADATA]),
    on_topic("delete", "Delete a topic and its data.", "DELETE", [_FORCE]),
    on_topic(
        "create-partitioned-topic",
        "Add a partitioned topic.",
        "PUT /partitions",
        [_PARTITIONS, _METADATA],
        body=lambda a: {"partitions": a.partitions, "properties": a.body} if a.body else a.partitions,
    ),
    on_topic(
        "update-partitioned-topic",
        "Add partitions.",
        "POST /partitions",
        [
            _PARTITIONS,
            switch(
                "-ulo --update-local-only",
                "Do not add partitions on the clusters that it replicates to.",
                query="updateLocalTopicOnly",
            ),
        ],
        body=lambda a: a.partitions,
    ),
    on_topic("create-missed-partitions", "Create partitions that are missing.", "POST /createMissedPartitions"),
    on_topic("get-partitioned-topic-metadata", "Show the number of partitions.", "GET /partitions"),
    on_topic("delete-partitioned-topic", "Delete every partition and its data.", "DELETE /partitions", [_FORCE]),
    on_topic("stats", "Show rates, backlogs and clients.", "GET /stats", _STATS_FLAGS),
    on_topic(
        "stats-internal",
        "Show ledgers and cursors.",
        "GET /internalStats",
        [switch("-m --metadata", "Also ask storage about each ledger.", query="metadata")],
    ),
    on_topic("info-internal", "Show a topic's records in the metadata store.", "GET /internal-info"),
    on_topic(
        "partitioned-stats",
        "Show stats summed over the partitions.",
        lambda a: f"GET /partitioned-stats?perPartition={str(a.per_partition).lower()}",
        [*_STATS_FLAGS, switch("--per-partition", "Show each partition's as well.")],
    ),
    on_topic(
        "partitioned-stats-internal", "Show each partition's ledgers and cursors.", "GET /partitioned-internalStats"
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
    on_topic("unload", "Close a topic, so that its clients reconnect.", "PUT /unload"),
    on_topic("last-message-id", "Show the id of the last message.", "GET /lastMessageId"),
    on_topic("trim-topic", "Drop the ledgers that nothing needs, now.", "POST /trim"),
    on_topic("subscriptions", "List a topic's subscriptions.", "GET /subscriptions"),
    on_subscription(
        "create-subscription",
        "Add a subscription.",
        "PUT",
        [
            option("-m --messageId position", flag_types.POSITION, _POSITION_HELP, default="latest"),
            _PROPERTIES,
            switch("-r --replicated", "Replicate its position to the other clusters.", query="replicated"),
        ],
        body=lambda a: a.position | {"properties": a.body},
    ),
    on_subscription("unsubscribe", "Delete a subscription.", "DELETE", [_FORCE]),
    on_subscription("get-subscription-properties", "Show a subscription's properties.", "GET /properties"),
    on_subscription(
        "update-subscription-properties",
        "Replace a subscription's properties.",
        "PUT /properties",
        [_PROPERTIES, switch("-c --clear", "Remove them all.")],
        before=exactly_one(body="--property", clear="--clear"),
    ),
    on_subscription(
        "reset-cursor",
        "Move a subscription to a time or a message.",
        lambda a: "POST /resetcursor" + ("" if a.position else "/{timestamp}"),
        [
            option("-t --time age", flag_types.SECONDS, "How far back, such as 100m, 3h or 2d.", "3h"),
            option("-m --messageId position", flag_types.POSITION, _POSITION_HELP),
            switch("-e --exclude-reset-position exclude", "Start after that message."),
        ],
        before=_prepare_reset,
        body=lambda a: a.position and a.position | {"excluded": a.exclude},
    ),
    on_subscription(
        "skip",
        "Ack a subscription's next entries.",
        "POST /skip/{count}",
        [required("-n --count", click.IntRange(0), "How many.", "10")],
    ),
    on_subscription("clear-backlog", "Ack all of a subscription's backlog.", "POST /skip_all"),
    on_subscription(
        "expire-messages",
        "Ack what is older than an age, or up to a message.",
        lambda a: "POST /expireMessages" + ("" if a.position else "/{age}"),
        [
            option("-t --expireTime age", flag_types.SECONDS, "Such as 300, 10m or 3h.", "3h"),
            option("-p --position", flag_types.POSITION, "As ledgerId:entryId."),
            switch("-e --exclude-reset-position exclude", "Keep that message."),
        ],
        before=exactly_one(age="--expireTime", position="--position"),
        body=lambda a: a.position and a.position | {"excluded": a.exclude},
    ),
    on_topic(
        "expire-messages-all-subscriptions",
        "Ack what is older than an age, for every subscription.",
        "POST /all_subscription/expireMessages/{age}",
        [_AGE],
    ),
)
