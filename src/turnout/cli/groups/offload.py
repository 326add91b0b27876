"""The verbs for offload and its policies, in `namespaces`, `topicPolicies` and `topics`, with pulsar-admin's flags."""

from collections.abc import Sequence
from typing import Any, Final

import click

from turnout.cli import flag_types, status_polling
from turnout.cli.verb_flags import APPLIED, option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, on_namespace, on_topic, path
from turnout.errors import TurnoutError
from turnout.model.offload_policies import BUCKET, DELETION_LAG_MS, DRIVER, DRIVERS, THRESHOLD_BYTES, THRESHOLD_S

_ABOUT: Final = "when ledgers are offloaded, and to which archive"
_SIZE_HELP: Final = "Offload a topic's older ledgers once it holds more than this, such as 10G; -1 for no limit."
_AGE_HELP: Final = "Offload a ledger this long after it was sealed, such as 3h or 2d; -1 for never."
_LAG_HELP: Final = "How long the old copy stays, such as 10m or 3h; -1 for ever."
_UNUSED: Final = "Kept for Pulsar's scripts. It has no effect."
_FROM_ENVIRONMENT: Final = "Kept for Pulsar's scripts. Brokers take it from their environment."
_IN_WORDS: Final = {
    "NOT_RUN": "Offload has not been run for {topic} in the last day",
    "RUNNING": "Offload is currently running",
    "SUCCESS": "Offload was a success",
    "ERROR": "Error in offload",
}


def _refuse_credentials(_: click.Context, flag: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise click.UsageError(
            f"Turnout stores no credentials. Leave {max(flag.opts, key=len)} out, "
            "and put them in the brokers' environment, as AWS_ACCESS_KEY_ID and the like"
        )


def _policy_flags(*own: click.Parameter) -> Sequence[click.Parameter]:
    """Pulsar spells some flags otherwise for a namespace than for a topic."""
    refused: dict[str, Any] = {"hidden": True, "expose_value": False, "callback": _refuse_credentials}
    return [
        required("-d --driver", click.Choice(DRIVERS, case_sensitive=False), "The kind of store.", "filesystem"),
        option("-b --bucket", flag_types.TEXT, "An archive's bucket or container, or its `file://` URL."),
        *own,
        option("-r --region", flag_types.TEXT, _FROM_ENVIRONMENT),
        option("-e --endpoint", flag_types.TEXT, _FROM_ENVIRONMENT),
        option("-orp --offloadedReadPriority priority", flag_types.TEXT, "Only tiered-storage-first."),
        option("-i --aws-id", click.STRING, "", **refused),
        option("-s --aws-secret", click.STRING, "", **refused),
        option("-ro --ro --s3-role role", click.STRING, "", **refused),
        option("-rsn --s3-role-session-name", click.STRING, "", **refused),
    ]


def _policies(args: Args) -> object:
    return {
        DRIVER: args.driver,
        BUCKET: args.bucket,
        THRESHOLD_BYTES: args.size,
        THRESHOLD_S: args.age,
        DELETION_LAG_MS: args.lag,
        "managedLedgerOffloadRegion": args.region,
        "managedLedgerOffloadServiceEndpoint": args.endpoint,
        "managedLedgerOffloadedReadPriority": args.priority,
        "managedLedgerOffloadMaxBlockSizeInBytes": args.block,
        "managedLedgerOffloadReadBufferSizeInBytes": args.buffer,
    }


def _get_thresholds(verb: Verb, session: AdminSession, args: Args) -> None:
    thresholds = {
        "offloadThresholdInBytes": verb.send(session.admin, args),
        "offloadThresholdInSeconds": session.admin.get(path("/namespaces/{namespace}/offloadThresholdInSeconds", args)),
    }
    session.show(thresholds, lambda _: [f"{name}: {value}" for name, value in thresholds.items()])


def _set_thresholds(verb: Verb, session: AdminSession, args: Args) -> None:
    verb.send(session.admin, args)
    session.admin.put(path("/namespaces/{namespace}/offloadThresholdInSeconds", args), args.age)


def _lag_in_words(lag_ms: int | None) -> list[str]:
    if lag_ms is None:
        return ["Unset for namespace. Defaulting to broker setting."]
    return ["The old copies are never deleted." if lag_ms < 0 else f"{lag_ms / 60_000:.10g} minute(s)"]


def _first_to_stay(ledgers: list[dict[str, int]], size_bytes: int) -> int | None:
    """The id of the oldest ledger from which on the topic fits in that size. None if it all does."""
    staying_bytes, first_id = 0, ledgers[-1]["ledgerId"]
    for ledger in reversed(ledgers):
        if (staying_bytes := staying_bytes + ledger["size"]) > size_bytes:
            return first_id
        first_id = ledger["ledgerId"]
    return None


def _trigger(verb: Verb, session: AdminSession, args: Args) -> None:
    if not args.topic.persistent:
        raise click.UsageError(f"{args.topic} stores no messages. Name a persistent topic")
    ledgers = session.admin.get(path("/persistent/{topic}/internalStats", args))["ledgers"]
    if (first_id := _first_to_stay(ledgers, args.size)) is None:
        session.show(None, lambda _: ["Nothing to offload"])
        return
    args.body = {"ledgerId": first_id, "entryId": 0, "partitionIndex": -1}
    verb.send(session.admin, args)
    session.show(args.body, lambda _: [f"Offload triggered for {args.topic} for messages before {first_id}:0:-1"])


def _await_offload(verb: Verb, session: AdminSession, args: Args) -> None:
    status = verb.send(session.admin, args)
    if args.wait and status["status"] == "RUNNING":
        later = status_polling.statuses(session.admin, path("/persistent/{topic}/offload", args), "offload", status)
        status = next(each for each in later if each["status"] != "RUNNING")
    session.show(status, lambda _: [_IN_WORDS[status["status"]].format(topic=args.topic)])
    if status["status"] == "ERROR":
        raise TurnoutError(f"Error offloading: {status['lastError']}")


NAMESPACE_VERBS: Final = (
    on_namespace(
        "get-offload-threshold",
        "Show the size and the age at which ledgers are offloaded.",
        "GET /offloadThreshold",
        run=_get_thresholds,
    ),
    on_namespace(
        "set-offload-threshold",
        "Set the size and the age at which ledgers are offloaded.",
        "PUT /offloadThreshold",
        [
            required("-s --size body", flag_types.BYTES_LIMIT, _SIZE_HELP, "10G"),
            option("-t --time age", flag_types.SECONDS_LIMIT, _AGE_HELP, default="-1"),
        ],
        run=_set_thresholds,
    ),
    on_namespace(
        "get-offload-deletion-lag",
        "Show how long the old copy of an offloaded ledger stays.",
        "GET /offloadDeletionLagMs",
        show=_lag_in_words,
    ),
    on_namespace(
        "set-offload-deletion-lag",
        "Set how long the old copy of an offloaded ledger stays.",
        "PUT /offloadDeletionLagMs",
        [required("-l --lag body", flag_types.MILLISECONDS_LIMIT, _LAG_HELP, "1h")],
    ),
    on_namespace(
        "clear-offload-deletion-lag",
        "Unset how long the old copy of an offloaded ledger stays.",
        "DELETE /offloadDeletionLagMs",
    ),
    on_namespace("get-offload-policies", f"Show {_ABOUT}.", "GET /offloadPolicies"),
    on_namespace(
        "set-offload-policies",
        f"Set {_ABOUT}.",
        "POST /offloadPolicies",
        _policy_flags(
            option("-oat --offloadAfterThreshold size", flag_types.BYTES_LIMIT, _SIZE_HELP, "10G"),
            option("-oats --offloadAfterThresholdInSeconds age", flag_types.SECONDS_LIMIT, _AGE_HELP),
            option("-oae --offloadAfterElapsed lag", flag_types.MILLISECONDS_LIMIT, _LAG_HELP),
            option("-mbs --maxBlockSize block", flag_types.BYTES, _UNUSED),
            option("-rbs --readBufferSize buffer", flag_types.BYTES, _UNUSED),
        ),
        body=_policies,
    ),
    on_namespace("remove-offload-policies", f"Unset {_ABOUT}.", "DELETE /removeOffloadPolicies"),
)

POLICY_VERBS: Final = (
    on_topic("get-offload-policies", f"Show {_ABOUT}.", "GET /offloadPolicies", [APPLIED]),
    on_topic(
        "set-offload-policies",
        f"Set {_ABOUT}.",
        "POST /offloadPolicies",
        _policy_flags(
            option("-t --offloadThresholdInBytes size", flag_types.BYTES_LIMIT, _SIZE_HELP, "10G"),
            option("-ts --offloadThresholdInSeconds age", flag_types.SECONDS_LIMIT, _AGE_HELP),
            option(
                "-dl --offloadDeletionLagInMillis lag",
                click.IntRange(-1),
                "How many milliseconds the old copy stays; -1 for ever.",
            ),
            option("-m --maxBlockSizeInBytes block", flag_types.BYTES, _UNUSED),
            option("-rb --readBufferSizeInBytes buffer", flag_types.BYTES, _UNUSED),
        ),
        body=_policies,
    ),
    on_topic("remove-offload-policies", f"Unset {_ABOUT}.", "DELETE /offloadPolicies"),
)

TOPIC_VERBS: Final = (
    on_topic(
        "offload",
        "Start to move a topic's older ledgers to an archive.",
        "PUT /offload",
        [required("-s --size-threshold size", flag_types.BYTES, "The most that may stay, such as 10M or 5G.", "10G")],
        run=_trigger,
    ),
    on_topic(
        "offload-status",
        "Show how the last `offload` went.",
        "GET /offload",
        [switch("-w --wait-complete wait", "Wait until it has ended.", in_example=True)],
        run=_await_offload,
    ),
)
