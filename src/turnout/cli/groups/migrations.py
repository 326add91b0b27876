"""`turnout admin migrations`: moving topics to another cluster."""

import time
from collections.abc import Iterator
from typing import Any, Final

import click

from turnout import amounts
from turnout.cli import flag_types, health, status_polling, terminal_text
from turnout.cli.next_steps import after_migration, for_same_cluster
from turnout.cli.verb_flags import CLUSTER, argument, option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, exactly_one, on_namespace
from turnout.client.admin import AdminError
from turnout.errors import NotFound, TurnoutError
from turnout.plurals import counted

_ID: Final = argument("id", flag_types.name("migration"), "3f2a9c1b")
_WAIT: Final = switch("--wait", "Show the progress, and return at the end.", in_example=True)
_ENDS: Final = ("DONE", "CANCELLED", "ROLLED_BACK")
_WORK: Final = {
    "PREPARE": "{target} is getting the namespaces and policies",
    "MOVE": "handing the topics over",
    "CANCEL": "finishing the topics that have begun to move",
    "EVACUATE": "{target} is copying the older messages",
    "DRAIN": "working off the backlogs on this cluster",
    "RENAME": "updating the replication clusters of any other regions",
    "ROLLBACK": "bringing the topics back",
}
_EXPLAIN_AFTER_S: Final = 5.0
"""A wait that is shorter needs no explanation, and one that changes is explained again no more often."""


def _headline(status: dict[str, Any]) -> str:
    work = f" ({_WORK[status['phase']].format(target=status['target'])})" if status["phase"] in _WORK else ""
    waiting = f", waiting for {status['waitingFor']}" if status.get("waitingFor") else ""
    what = f"{status['mode']} of {status['scope'] or 'the cluster'} to {status['target']}"
    return f"{status['id']}: {what}: {status['phase']}{work}{waiting}"


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    if source := status.get("gaveUpSource"):
        yield f"{status['id']}: this cluster no longer waits for {source}, and keeps the topics that have arrived."
        return
    yield _headline(status)
    if rows := [[each["topic"], each["state"], "; ".join(each["waitingFor"])] for each in status.get("topics", ())]:
        width = 3 if any(waits for *_, waits in rows) else 2
        yield from terminal_text.table(("TOPIC", "STATE", "WAITING FOR")[:width], [row[:width] for row in rows])
    if remark := status.get("remark"):
        yield f"Note: {remark}"
    for kind, key in (("cluster", "forcedClusters"), ("subscription", "forcedSubscriptions")):
        yield from (f"It was forced not to wait for the {kind} {name!r}." for name in status.get(key, ()))
    yield from for_same_cluster(after_migration(status))


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    if rows := [[str(each[key]) for key in ("topic", "partitions", "bytes", "backlog")] for each in plan["topics"]]:
        yield from terminal_text.table(("TOPIC", "PARTITIONS", "BYTES", "BACKLOG"), rows)
    size, backlog = amounts.size(plan["bytes"]), counted(plan["backlog"], "entry")
    yield f"The scope has {counted(len(rows), 'topic')}, with {size} of storage and a backlog of {backlog}."
    yield from (f"blocked: {blocker}" for blocker in plan["blockers"])
    if not plan["blockers"]:
        yield "Nothing blocks the migration. To start it, run this command again without --dry-run."


def _request(verb: Verb, session: AdminSession, args: Args) -> None:
    answer = verb.send(session.admin, args)
    if getattr(args, "dry_run", False):
        session.show(answer, _plan_lines)
        if answer["blockers"]:
            raise TurnoutError("the migration would be refused. Remove each blocker above, and try again")
    else:
        session.show(status := _follow(session, answer) if args.wait else answer, _status_lines)
        if args.wait and verb.name == "rollback" and status["phase"] != "ROLLED_BACK":
            raise TurnoutError("the migration was not rolled back. The note above says why")


def _list(verb: Verb, session: AdminSession, args: Args) -> None:
    def lines(outgoing: list[dict[str, Any]]) -> Iterator[str]:
        yield from map(_headline, outgoing)
        yield from map(_incoming_headline, health.incoming_migrations(session.admin))

    session.show(verb.send(session.admin, args), lines)


def _incoming_headline(move: dict[str, Any]) -> str:
    what = f"{move['mode'] or 'migration'} of {move['scope'] or 'the cluster'} from {move['source']}"
    return f"{move['id']}: {what}: {move['phase']}"


def _status(verb: Verb, session: AdminSession, args: Args) -> None:
    """Only the source has a migration's record, so its target shows the overview of it."""
    if args.wait:
        _request(verb, session, args)
        return
    try:
        status = verb.send(session.admin, args)
    except AdminError as error:
        if error.http_status != NotFound.status or not (move := health.migration_overview(session.admin, args.id)):
            raise
        session.show(move, lambda it: [_incoming_headline(it), it["summary"], *health.obstacle_lines(it)])
        return

    def lines(status: dict[str, Any]) -> Iterator[str]:
        yield from _status_lines(status)
        if status["phase"] not in _ENDS and (move := health.migration_overview(session.admin, args.id)):
            yield from health.obstacle_lines(move)
        yield from health.verdict_of_cluster(session.admin)

    session.show(status, lines)


def _first_wait(status: dict[str, Any]) -> str:
    waiting = (each for each in status.get("topics", ()) if each["waitingFor"])
    return next((f"{each['topic']} is waiting for: {'; '.join(each['waitingFor'])}" for each in waiting), "")


def _follow(session: AdminSession, status: dict[str, Any]) -> dict[str, Any]:
    shown, statuses = "", status_polling.statuses(session.admin, f"/migrations/{status['id']}", "migration", status)
    explained, printed_s = "", 0.0
    while status["phase"] not in _ENDS:
        if shown != (shown := _headline(status)):
            click.echo(terminal_text.plain(shown), err=True)
            printed_s = time.monotonic()
        elif time.monotonic() - printed_s >= _EXPLAIN_AFTER_S and (wait := _first_wait(status)) not in ("", explained):
            click.echo(terminal_text.plain(f"  {wait}"), err=True)
            explained, printed_s = wait, time.monotonic()
        status = next(statuses)
    return status


VERBS: Final = (
    Verb(
        "start",
        "Move a topic, a namespace, a tenant or the whole cluster to another cluster.",
        "POST /migrations",
        [
            required("--to", flag_types.TEXT, "The target's admin URL.", "http://green:8080", metavar="URL"),
            option(
                "--scope",
                flag_types.TEXT,
                "A full topic name, tenant/namespace or a tenant.  [default: everything]",
                "acme/shop",
            ),
            option(
                "--mode",
                click.Choice(["carry", "drain"]),
                "carry moves the stored messages too. drain leaves them here, and moves each consumer once it has "
                "acked its backlog.",
                default="carry",
            ),
            switch("--dry-run", "Print the plan and its blockers, and change nothing."),
            _WAIT,
        ],
        body=lambda a: {"targetAdminUrl": a.to, "mode": a.mode, "scope": a.scope, "dryRun": a.dry_run},
        run=_request,
    ),
    Verb("list", "List the migrations from and to this cluster.", "GET /migrations", run=_list),
    Verb(
        "status", "Show a migration, and what each topic waits for.", "GET /migrations/{id}", [_ID, _WAIT], run=_status
    ),
    Verb(
        "rollback",
        "Move a migration's topics back here, with the messages that were published meanwhile.",
        "POST /migrations/{id}/rollback",
        [_ID, _WAIT],
        run=_request,
    ),
    Verb(
        "cancel",
        "Stop a migration or its rollback. Topics that have not begun to move stay where they are.",
        "POST /migrations/{id}/cancel",
        [_ID, _WAIT],
        run=_request,
    ),
    Verb(
        "force",
        "Stop waiting for a dead cluster or an abandoned subscription.",
        "POST /migrations/{id}/force",
        [
            _ID,
            option(
                "--cluster",
                flag_types.name("cluster"),
                "A replicated region, or the other cluster of the migration, that is gone for good. Nothing is "
                "deleted.",
            ),
            option(
                "--subscription",
                flag_types.SUBSCRIPTION,
                "A subscription that a drain is waiting for. Its backlog stays on this cluster.",
                "billing",
            ),
        ],
        before=exactly_one(cluster="--cluster", subscription="--subscription"),
        body=lambda a: {"cluster": a.cluster} if a.cluster else {"subscription": a.subscription},
        show=_status_lines,
    ),
)

CLUSTER_VERBS: Final = (
    Verb(
        "get-cluster-migration",
        "Show the cluster's migration target, and whether it is marked as migrated.",
        "GET /clusters/{cluster}/migrate",
        [CLUSTER],
    ),
    Verb(
        "update-cluster-migration",
        "Set the cluster's migration target. With --migrated, also start to drain to it.",
        "POST /clusters/{cluster}/migrate",
        [
            CLUSTER,
            switch("--migrated", "Drain the whole cluster.", query="migrated", in_example=True),
            option("--service-url serviceUrl", flag_types.TEXT, "http://host:port", "http://green:8080"),
            option("--service-url-secure serviceUrlTls", flag_types.TEXT, "https://host:port"),
            option("--broker-url brokerServiceUrl", flag_types.TEXT, "pulsar://host:port", "pulsar://green:6650"),
            option("--broker-url-secure brokerServiceUrlTls", flag_types.TEXT, "pulsar+ssl://host:port"),
        ],
        body=lambda a: {key: url for key, url in vars(a).items() if "Url" in key and url},
    ),
)

NAMESPACE_VERBS: Final = (
    on_namespace(
        "update-migration-state",
        "Drain a namespace to the cluster's migration target.",
        "POST /migration",
        [
            switch(
                "--migrated body",
                "Start the drain. Without this flag, topics that have not moved yet stay here.",
                in_example=True,
            )
        ],
    ),
)
