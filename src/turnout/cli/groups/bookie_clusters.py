"""`bookie-clusters`: storage clusters, and the switch between them."""

from collections.abc import Iterator
from typing import Any, Final

import click

from turnout.amounts import size
from turnout.cli import flag_types, health, switch_progress
from turnout.cli.next_steps import after_storage_move, confirming, for_same_cluster
from turnout.cli.terminal_text import plain, table
from turnout.cli.verb_flags import option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb
from turnout.client.admin import AdminClient
from turnout.errors import TurnoutError
from turnout.plurals import counted, portion

_STORAGE: Final = flag_types.name("storage cluster")
_NAME: Final = required("--name", _STORAGE, "The storage cluster.", "ssd")
_WAIT: Final = switch("--wait", "Show progress, and return when the move is over.", in_example=True)


def _report(status: dict[str, Any]) -> list[str]:
    return [*_status_lines(status), *for_same_cluster(after_storage_move(status))]


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    move = f"{status.get('operation') or 'move'} from {status.get('source')} to {status.get('target')}"
    facts = {
        "Phase": switch_progress.phase_in_words(status),
        "Active": status["activeCluster"],
        "Move": status.get("source") and status.get("target") and move,
        "Progress": switch_progress.amounts(status),
        "Waiting for": status.get("waitingFor"),
        "Window ends": status.get("windowEndsAt"),
    }
    yield from (f"{label + ':':13}{fact}" for label, fact in facts.items() if fact)
    if failed := status["failedLedgers"]:
        yield "Failed ledgers:"
        rows = [[each["topic"], each["ledgerId"], each["kind"], each["reason"]] for each in failed]
        yield from table(("TOPIC", "LEDGER", "KIND", "REASON"), rows)
        if (unlisted := status.get("failedLedgerCount", 0) - len(failed)) > 0:
            yield f"and {unlisted} more"
    for each in status.get("unreachableClusters", ()):
        held = f"{counted(each['ledgers'], 'ledger')}, {size(each['bytes'])}"
        yield f"Out of reach: {each['name']} ({held}): {each['reason']}"
    if unreadable := status.get("unreadableLedgers"):
        yield "Unreadable ledgers:"
        rows = [[each["topic"], each["ledgerId"], each["bookieCluster"], each["reason"]] for each in unreadable]
        yield from table(("TOPIC", "LEDGER", "CLUSTER", "REASON"), rows)
    yield from _offload_lines(status.get("offload") or {})
    if failed_reads := status.get("failedReads"):
        yield "Copies that failed a read, whose older copies are kept until they are repaired:"
        rows = [[each["topic"], each["storedLedgerId"], each["bookieCluster"], each["reason"]] for each in failed_reads]
        yield from table(("TOPIC", "STORED ID", "CLUSTER", "REASON"), rows)


def _offload_lines(offload: dict[str, Any]) -> Iterator[str]:
    if offload.get("ledgersTotal"):
        copied = portion(offload["ledgersDone"], offload["ledgersTotal"], "ledger")
        amounts = f"{copied} copied, {size(offload['bytesDone'])}"
        yield f"{'Offload:':13}{amounts}" + (f", waiting for {offload['waitingFor']}" if offload["waitingFor"] else "")
    if failed := offload.get("failedLedgers"):
        yield f"{counted(offload['failedLedgerCount'], 'ledger')} could not be offloaded, and will be tried again:"
        yield from table(("TOPIC", "LEDGER", "REASON"), [[it["topic"], it["ledgerId"], it["reason"]] for it in failed])


def _cluster_lines(clusters: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        [c["name"], c["status"], c["ledgers"], size(c["bytes"]), c["retiredLedgers"], c["metadataServiceUri"]]
        for c in clusters
    ]
    yield from table(("NAME", "STATUS", "LEDGERS", "SIZE", "OLD COPIES", "URI"), rows)
    yield from (each["withheld"] for each in clusters if each.get("withheld"))


def _target_lines(targets: list[dict[str, Any]]) -> Iterator[str]:
    rows = [[t["bookieCluster"], t["ledgerId"], t["kind"], size(t["bytes"]), t["topic"]] for t in targets]
    if rows:
        yield from table(("CLUSTER", "LEDGER", "KIND", "SIZE", "TOPIC"), rows)
    yield _total(targets)


def _cleanup(verb: Verb, session: AdminSession, args: Args) -> None:
    """The answer lists the old copies that there were beforehand, some of which may have been kept."""

    def lines(answer: dict[str, Any]) -> Iterator[str]:
        if answer["dryRun"]:
            yield from _target_lines(answer["targets"])
            yield "This was a dry run, so nothing was deleted."
            return
        left = session.admin.get("/bookie-clusters/cleanup-targets")
        kept = {(each["bookieCluster"], each["storedLedgerId"]) for each in left}
        gone = [each for each in answer["targets"] if (each["bookieCluster"], each["storedLedgerId"]) not in kept]
        yield f"Removed {_total(gone)}." if gone else "No old copy was removed."
        if left:
            listing = "`turnout admin bookie-clusters list-cleanup-targets`"
            yield from for_same_cluster([f"That leaves {_total(left)}. See {listing}."])
        if answer["phase"] != "IDLE":
            yield from _report(answer)

    session.show(verb.send(session.admin, args), lines)


def _total(targets: list[dict[str, Any]]) -> str:
    return f"{counted(len(targets), 'old copy')} ({size(sum(target['bytes'] for target in targets))})"


def _follow(session: AdminSession) -> None:
    status = switch_progress.follow(session.admin)
    session.show(status, _report)
    if status["failedLedgers"] or status["phase"] == "DONE_WITH_FAILURES":
        cure = "Fix the cause that is listed for each, then run `turnout admin bookie-clusters retry`."
        raise TurnoutError(f"some ledgers were not moved. {for_same_cluster([cure])[0]}")


def _start(verb: Verb, session: AdminSession, args: Args) -> None:
    status = verb.send(session.admin, args)
    if getattr(args, "wait", False):
        _follow(session)
    else:
        session.show(status, _report)


def _verdicts(session: AdminSession) -> list[str]:
    return health.verdicts_of_storage(health.storage_overview(session.admin))


def _status(verb: Verb, session: AdminSession, args: Args) -> None:
    if args.watch:
        _follow(session)
    else:
        session.show(verb.send(session.admin, args), lambda it: [*_report(it), *_verdicts(session)])


def _list(verb: Verb, session: AdminSession, args: Args) -> None:
    def lines(clusters: list[dict[str, Any]]) -> Iterator[str]:
        """The overview also counts open ledgers, and those that another cluster reads."""
        overview = health.storage_overview(session.admin)
        for each in clusters:
            if counts := overview.get(each["name"]):
                each["ledgers"] = counts["ledgers"] + counts["lentLedgers"]
                each["bytes"] = counts["bytes"] + counts["lentBytes"]
        yield from _cluster_lines(clusters)
        for line in health.verdicts_of_storage(overview):  # Scripts read standard output as one table.
            click.echo(plain(line), err=True)

    session.show(verb.send(session.admin, args), lines)


def _precheck(verb: Verb, session: AdminSession, args: Args) -> None:
    report = verb.send(session.admin, args)
    session.show(report, lambda _: [f"{args.name} is ready for a switch"] if report["ok"] else report["problems"])
    if not report["ok"]:
        raise TurnoutError(f"{args.name} failed the precheck, for the reasons above. Nothing was changed")


def _registration(args: Args) -> dict[str, str]:
    if args.archive and args.status.upper() != "STANDBY":
        raise click.UsageError("give --archive or --status, not both")
    return {"metadataServiceUri": args.uri, "status": "ARCHIVE" if args.archive else args.status}


def _registered(args: Args) -> str:
    if args.archive:
        return f"Registered the archive {args.name}. Topics can now be offloaded to it."
    return f"Registered the storage cluster {args.name}. Topics write to it only after a switch to it."


def _check_ids(_: AdminClient, args: Args) -> None:
    if args.advance_ids and args.remap_ids:
        raise click.UsageError("give --advance-ids or --remap-ids, not both")


def _check_rate(_: AdminClient, args: Args) -> None:
    if args.max_rate == 0:
        raise click.UsageError("a --max-rate of 0 would never finish. Leave it out for no limit")


VERBS: Final = (
    Verb("list", "List the storage clusters, with what each holds.", "GET /bookie-clusters", run=_list),
    Verb("get", "Show one storage cluster.", "GET /bookie-clusters/{name}", [_NAME]),
    Verb(
        "register",
        "Add a storage cluster.",
        "POST /bookie-clusters/{name}",
        [
            _NAME,
            required(
                "--metadata-service-uri --uri uri",
                flag_types.TEXT,
                "Its address, in the form of bookkeeperMetadataServiceUri. For an archive: s3://bucket/prefix, "
                "gs://..., az://... or file:///dir.",
                "file:///mnt/ssd/ledgers",
            ),
            option("--status", click.Choice(["STANDBY", "DEPRECATED"], False), "Its status.", default="STANDBY"),
            switch("--archive", "Register an archive, which takes offloaded ledgers and is never the active storage."),
        ],
        body=_registration,
        run=confirming(_registered),
    ),
    Verb(
        "unregister",
        "Remove a storage cluster that no topic needs any more.",
        "DELETE /bookie-clusters/{name}",
        [_NAME],
        run=confirming(lambda a: f"Unregistered {a.name}. This cluster no longer reads or writes it."),
    ),
    Verb(
        "hand-over",
        "Let a copy of a data folder take over the original's storage. Never start the original again.",
        "POST /bookie-clusters/{name}/hand-over",
        [
            _NAME,
            option(
                "--metadata-service-uri --uri uri",
                flag_types.TEXT,
                "Where the storage cluster is now. If this is a copy of its folder, the original may keep running.",
            ),
        ],
        body=lambda a: {"metadataServiceUri": a.uri},
        run=confirming(lambda a: f"This data folder now owns the storage cluster {a.name}."),
    ),
    Verb(
        "precheck",
        "Check that a switch could start.",
        "GET /bookie-clusters/precheck/{name}",
        [_NAME],
        run=_precheck,
    ),
    Verb(
        "switch",
        "Write all new ledgers to another storage cluster.",
        "POST /bookie-clusters/switch",
        [
            required("--target", _STORAGE, "The storage cluster to write to.", "ssd"),
            switch(
                "--advance-ids",
                "Raise the target's next ledger id above all ids in use. This cannot be undone.",
                in_example=True,
            ),
            switch("--remap-ids", "Leave the target's ledger ids alone, and map them to higher ones for clients."),
            switch("--force", "Switch even if the old storage is dead, interrupting any move that is under way."),
            _WAIT,
        ],
        before=_check_ids,
        body=lambda a: {"target": a.target, "advanceIds": a.advance_ids, "remapIds": a.remap_ids, "force": a.force},
        run=_start,
    ),
    Verb(
        "evacuate",
        "Move a storage cluster's data ledgers to the active one.",
        "POST /bookie-clusters/evacuate",
        [
            required("--source", _STORAGE, "The storage cluster to empty.", "default"),
            option("--max-rate", flag_types.BYTES, "The most bytes to copy in a second, such as 50M.", "50M"),
            _WAIT,
        ],
        before=_check_rate,
        body=lambda a: {"source": a.source} | ({"maxBytesPerSecond": a.max_rate} if a.max_rate else {}),
        run=_start,
    ),
    Verb(
        "rollback", "Switch back to the former storage cluster.", "POST /bookie-clusters/rollback", [_WAIT], run=_start
    ),
    Verb("retry", "Try the failed ledgers again.", "POST /bookie-clusters/retry", [_WAIT], run=_start),
    Verb("cancel", "Stop an evacuation.", "POST /bookie-clusters/cancel", run=_start),
    Verb(
        "skip",
        "Give up on an unreadable ledger. Its messages are lost for good.",
        "POST /bookie-clusters/skip",
        [
            required("--topic", flag_types.TOPIC, "Its topic.", "acme/shop/orders"),
            required("--ledger", click.IntRange(0), "Its id.", "12"),
        ],
        body=lambda a: {"topic": str(a.topic), "ledgerId": a.ledger},
        run=confirming(lambda a: f"Skipped ledger {a.ledger} of {a.topic}. What it held is lost for good."),
    ),
    Verb(
        "list-cleanup-targets",
        "List the old copies that a cleanup deletes.",
        "GET /bookie-clusters/cleanup-targets",
        show=_target_lines,
    ),
    Verb(
        "cleanup",
        "Delete the old copies of ledgers that have been moved.",
        "POST /bookie-clusters/cleanup",
        [
            switch("--dry-run", "Only say what would be deleted.", in_example=True),
            switch("--force", "End the rollback window early."),
        ],
        body=lambda a: {"dryRun": a.dry_run, "force": a.force},
        run=_cleanup,
    ),
    Verb(
        "status",
        "Show the active storage cluster, and the progress of a switch or an evacuation.",
        "GET /bookie-clusters/status",
        [switch("--watch", "Show progress, and return when the move is over.")],
        run=_status,
    ),
)
