"""`turnout admin health`, and the lines of other commands that say what can be turned off."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final
from urllib.parse import quote

import click

from turnout.cli.next_steps import for_same_cluster
from turnout.cli.terminal_text import example
from turnout.cli.verbs import AdminSession
from turnout.client.admin import AdminClient, AdminError
from turnout.errors import NotFound, TurnoutError
from turnout.plurals import counted

_TIMEOUT_S: Final = 15
"""A broker answers within a few seconds unless it is itself frozen."""


@click.command(epilog=example("admin health"))
@click.pass_obj
def health(session: AdminSession) -> None:
    """Show what needs attention in the whole cluster, with causes and cures. Exits with 1 if anything does."""
    impatient = AdminClient(session.admin.admin_url, credentials=session.admin.credentials, timeout_s=_TIMEOUT_S)
    try:
        report = impatient.get("/health")
    except AdminError as error:
        if error.http_status == NotFound.status:
            raise TurnoutError("that broker cannot check health. Ask one that runs this release of Turnout") from None
        advice = "" if error.http_status else " Any other broker of the cluster can answer too."
        raise TurnoutError(f"the cluster's health is unknown: {error.reason.removesuffix('.')}.{advice}") from None
    if not isinstance(report, dict) or "findings" not in report:
        raise TurnoutError(f"the server at {session.admin.admin_url} is not a Turnout broker")
    session.show(report, lambda it: for_same_cluster(_health_lines(it)))
    if report["findings"]:
        raise click.exceptions.Exit(1)


def storage_overview(admin: AdminClient) -> dict[str, dict[str, Any]]:
    """By name, freshly counted. It is empty if the broker cannot say, as one of an earlier release cannot."""
    with suppress(AdminError):
        return {each["name"]: each for each in admin.get("/overview/storage", fresh=True)["storage"]}
    return {}


def incoming_migrations(admin: AdminClient) -> list[dict[str, Any]]:
    with suppress(AdminError):
        moves = admin.get("/overview/moves")["moves"]
        return [each for each in moves if (each["kind"], each["direction"]) == ("migration", "incoming")]
    return []


def migration_overview(admin: AdminClient, migration_id: str) -> dict[str, Any] | None:
    with suppress(AdminError):
        move: dict[str, Any] = admin.get(f"/overview/moves/{quote(migration_id)}")
        return move if move["kind"] == "migration" else None
    return None


def obstacle_lines(move: dict[str, Any]) -> list[str]:
    return for_same_cluster([f"Cause: {move['reason']}", f"Cure:  {move['cure']}"] if move["cure"] else [])


def verdicts_of_storage(overview: dict[str, dict[str, Any]]) -> list[str]:
    """It goes without saying that the active storage must keep running."""
    others = {name: each["turnOff"] for name, each in overview.items() if each["status"] != "ACTIVE"}
    return for_same_cluster(line for name, it in others.items() for line in _verdict_lines(f"Storage {name}", it))


def verdict_of_cluster(admin: AdminClient) -> list[str]:
    with suppress(AdminError):
        own = admin.get("/overview/clusters", fresh=True)["clusters"][0]
        return for_same_cluster(_verdict_lines(f"Cluster {own['name']}", own["turnOff"]))
    return []


def _verdict_lines(subject: str, verdict: dict[str, Any]) -> Iterator[str]:
    yield f"{subject}: {verdict['summary']}"
    for number, reason in enumerate(verdict["reasons"]):
        yield f"  {reason['cause']} {reason['cure']}" if number else f"  {reason['cure']}"


def _health_lines(report: dict[str, Any]) -> Iterator[str]:
    for each in (findings := report["findings"]):
        yield f"{each['severity'].upper()}: {each['subject']}"
        yield f"  Cause: {each['cause']}"
        yield f"  Cure:  {each['cure']}"
        yield ""
    if findings:
        yield f"Cluster {report['cluster']} has {counted(len(findings), 'finding')}."
    else:
        yield f"Nothing needs attention in cluster {report['cluster']}."
