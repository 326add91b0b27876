"""`turnout admin takeover`: taking namespaces over from a live Apache Pulsar."""

from collections.abc import Iterator
from typing import Any, Final
from urllib.parse import urlencode

import click

from turnout.cli import flag_types, status_polling, terminal_text
from turnout.cli.next_steps import after_takeover, confirming, for_same_cluster
from turnout.cli.verb_flags import option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb
from turnout.client.admin import AdminClient
from turnout.errors import TurnoutError
from turnout.plurals import portion

_WAIT: Final = switch("--wait", "Show the progress, and return when no namespace is moving.", in_example=True)
_EXPECT_TIMEOUT_S: Final = 3600
"""The broker reads every topic of the scope before it answers."""
_SCOPE_HELP: Final = "A tenant, or tenant/namespace.  [default: everything]"
SCOPE: Final = option("--scope", flag_types.TEXT, _SCOPE_HELP, "acme/shop")


def _namespace_lines(status: dict[str, Any]) -> Iterator[str]:
    namespaces = status["namespaces"]
    rows = [[name, it["servedBy"], f"{it['bundlesOnTurnout']} of {it['bundles']}"] for name, it in namespaces.items()]
    yield from terminal_text.table(("NAMESPACE", "SERVED BY", "BUNDLES ON TURNOUT"), rows)
    yield from (f"blocked: {blocker}" for each in namespaces.values() for blocker in each["blockers"])
    yield from (
        f"{name} is waiting for: {each['waitingFor']}" for name, each in namespaces.items() if each["waitingFor"]
    )


def _finish_lines(status: dict[str, Any]) -> Iterator[str]:
    yield from _namespace_lines(status)
    yield "The takeover is finished, and this cluster no longer works with Apache Pulsar."


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    yield from _namespace_lines(status)
    if status["joined"]:
        yield f"Live Pulsar brokers: {', '.join(status['pulsarBrokers']) or 'none'}"
    else:
        yield "This cluster is not joined with Apache Pulsar."


def _headline(status: dict[str, Any], moving: list[dict[str, Any]]) -> str:
    waits = next(filter(None, (each.get("waitingFor") for each in (status, *moving))), "")
    held, bundles = (sum(it[key] for it in status["namespaces"].values()) for key in ("bundlesOnTurnout", "bundles"))
    return f"Turnout serves {portion(held, bundles, 'bundle')}" + (f", waiting for: {waits}" if waits else "")


def _request(verb: Verb, session: AdminSession, args: Args) -> None:
    status, shown, is_dry_run = verb.send(session.admin, args), "", getattr(args, "dry_run", False)
    path = f"/takeover?{urlencode({'scope': args.scope or ''})}"
    statuses = status_polling.statuses(session.admin, path, "takeover", status)
    while (
        args.wait
        and not is_dry_run
        and (moving := [it for it in status["namespaces"].values() if it["servedBy"] == "moving"])
    ):
        if shown != (shown := _headline(status, moving)):
            click.echo(terminal_text.plain(shown), err=True)
        status = next(statuses)
    next_steps = for_same_cluster(after_takeover(status, verb.name, args.scope, is_dry_run=is_dry_run))
    session.show(status, lambda it: [*_status_lines(it), *next_steps])
    blocked = [name for name, each in status["namespaces"].items() if each["blockers"]]
    if verb.name == "start" and blocked and (is_dry_run or args.wait):
        stays = "would stay" if is_dry_run else "stays"
        raise TurnoutError(f"every namespace with a blocker {stays} on Apache Pulsar: {', '.join(blocked[:10])}")


def _green_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from (f"warning: {warning}" for warning in report["warnings"])
    yield f"This cluster is ready for the migration from Apache Pulsar's cluster {report['sourceCluster']!r}."
    counts = len(report["namespaces"]), report["topics"], report["subscriptions"]
    yield "Namespaces: {}, topics: {}, subscriptions: {}.".format(*counts)
    yield f"Ledger ids continue from {report['firstLedgerId']}."


def _expect(verb: Verb, session: AdminSession, args: Args) -> None:
    patient = AdminClient(session.admin.admin_url, credentials=session.admin.credentials, timeout_s=_EXPECT_TIMEOUT_S)
    session.show(verb.send(patient, args), _green_lines)


VERBS: Final = (
    Verb(
        "start",
        "Have Turnout serve a namespace, a tenant or everything.",
        "POST /takeover",
        [SCOPE, switch("--dry-run", "List each namespace's blockers, and change nothing."), _WAIT],
        body=lambda a: {"scope": a.scope, "dryRun": a.dry_run},
        run=_request,
    ),
    Verb(
        "give-back",
        "Have Apache Pulsar serve a namespace, a tenant or everything again.",
        "POST /takeover/give-back",
        [SCOPE, _WAIT],
        body=lambda a: {"scope": a.scope},
        run=_request,
    ),
    Verb(
        "status",
        "Show which product serves each namespace, and what blocks it.",
        "GET /takeover",
        [option("--scope", flag_types.TEXT, _SCOPE_HELP, query="scope"), _WAIT],
        run=_request,
    ),
    Verb(
        "finish",
        "End the takeover, once the last Pulsar broker has stopped or the last client has left the old cluster.",
        "POST /takeover/finish",
        [switch("--force", "Also serve the namespaces that are blocked.")],
        body=lambda a: {"force": a.force},
        show=_finish_lines,
    ),
    Verb(
        "force",
        "Serve a topic that Pulsar wrote in transactions, with the messages of aborted and open ones.",
        "POST /takeover/force",
        [required("--topic", flag_types.TOPIC, "The topic.", "acme/shop/orders")],
        body=lambda a: {"topic": str(a.topic)},
        run=confirming(
            lambda a: f"Turnout may now serve {a.topic}, with the messages of aborted or open transactions."
        ),
    ),
    Verb(
        "expect",
        "Prepare this cluster as green for Apache Pulsar's own blue-green migration.",
        "POST /takeover/expect",
        [required("--from", flag_types.TEXT, "Apache Pulsar's admin URL.", "http://blue:8080", metavar="URL"), SCOPE],
        body=lambda a: {"sourceAdminUrl": getattr(a, "from"), "scope": a.scope},
        run=_expect,
    ),
)
