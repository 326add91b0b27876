"""`turnout admin migrations`: moving topics to another cluster."""

from collections.abc import Iterator
from typing import Any, Final

import click

from turnout.cli import flag_types, status_polling, terminal_text
from turnout.cli.verb_flags import CLUSTER, argument, option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb, exactly_one, on_namespace
from turnout.errors import TurnoutError

_ID: Final = argument("id", flag_types.name("migration"), "3f2a9c1b")
_WAIT: Final = switch("--wait", "Show the progress, and return at the end.", in_example=True)
_ENDS: Final = ("DONE", "CANCELLED", "ROLLED_BACK")


def _headline(status: dict[str, Any]) -> str:
    waiting = f", waiting for {status['waitingFor']}" if status.get("waitingFor") else ""
    what = f"{status['mode']} of {status['scope'] or 'the cluster'} to {status['target']}"
    return f"{status['id']}: {what}: {status['phase']}{waiting}"


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    if source := status.get("gaveUpSource"):
        yield f"{status['id']}: this cluster no longer waits for {source}"
        return
    yield _headline(status)
    if remark := status.get("remark"):
        yield remark
    if rows := [[each["topic"], each["state"], "; ".join(each["waitingFor"])] for each in status.get("topics", ())]:
        yield from terminal_text.table(("TOPIC", "STATE", "WAITS FOR"), rows)
    if "lateClients" in status:
        yield f"{status['movedCount']} of {status['topicCount']} topics have moved"
        yield f"{status['lateClients']} clients have come here for them since, and been sent on"


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    if rows := [[str(each[key]) for key in ("topic", "partitions", "bytes", "backlog")] for each in plan["topics"]]:
        yield from terminal_text.table(("TOPIC", "PARTITIONS", "BYTES", "BACKLOG"), rows)
    yield f"{len(rows)} topics, {plan['bytes']} bytes, {plan['backlog']} entries of backlog"
    yield from (f"blocked: {blocker}" for blocker in plan["blockers"])


def _request(verb: Verb, session: AdminSession, args: Args) -> None:
    answer = verb.send(session.admin, args)
    if getattr(args, "dry_run", False):
        session.show(answer, _plan_lines)
        if answer["blockers"]:
            raise TurnoutError("the migration could not start")
    else:
        session.show(status := _follow(session, answer) if args.wait else answer, _status_lines)
        if args.wait and verb.name == "rollback" and status["phase"] != "ROLLED_BACK":
            raise TurnoutError("the migration was not rolled back")


def _follow(session: AdminSession, status: dict[str, Any]) -> dict[str, Any]:
    shown, statuses = "", status_polling.statuses(session.admin, f"/migrations/{status['id']}", "migration", status)
    while status["phase"] not in _ENDS:
        if shown != (shown := _headline(status)):
            click.echo(terminal_text.plain(shown), err=True)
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
            option("--mode", click.Choice(["carry", "drain"]), "Whether the history goes too.", default="carry"),
            switch("--dry-run", "Print the plan and its blockers, and change nothing."),
            _WAIT,
        ],
        body=lambda a: {"targetAdminUrl": a.to, "mode": a.mode, "scope": a.scope, "dryRun": a.dry_run},
        run=_request,
    ),
    Verb("list", "List this cluster's migrations.", "GET /migrations", show=lambda found: map(_headline, found)),
    Verb(
        "status", "Show a migration, and what each topic waits for.", "GET /migrations/{id}", [_ID, _WAIT], run=_request
    ),
    Verb(
        "rollback",
        "Carry it all back, new writes included.",
        "POST /migrations/{id}/rollback",
        [_ID, _WAIT],
        run=_request,
    ),
    Verb(
        "cancel",
        "Leave here the topics that have not begun to move, or stop a rollback.",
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
                "A region, or the other end of the migration. The runbook gives the cost.",
            ),
            option("--subscription", flag_types.SUBSCRIPTION, "Its backlog stays on this cluster.", "billing"),
        ],
        before=exactly_one(cluster="--cluster", subscription="--subscription"),
        body=lambda a: {"cluster": a.cluster} if a.cluster else {"subscription": a.subscription},
        show=_status_lines,
    ),
)

CLUSTER_VERBS: Final = (
    Verb(
        "get-cluster-migration",
        "Show where the cluster is set to drain to.",
        "GET /clusters/{cluster}/migrate",
        [CLUSTER],
    ),
    Verb(
        "update-cluster-migration",
        "Set where the cluster drains to, and with --migrated begin.",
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
        [switch("--migrated body", "Without it, what has not moved stays.", in_example=True)],
    ),
)
