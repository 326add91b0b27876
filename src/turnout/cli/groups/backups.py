"""`turnout admin backups`: what the cluster knows of its backups and restores. `turnout pipeline` makes them."""

from collections.abc import Iterator
from typing import Any, Final

from turnout.amounts import size
from turnout.cli import flag_types, health
from turnout.cli.next_steps import confirming
from turnout.cli.terminal_text import table
from turnout.cli.verb_flags import option, required
from turnout.cli.verbs import AdminSession, Args, Verb
from turnout.plurals import counted

_WHOLE: Final = "(everything)"
_RESTORE_STATES: Final = {
    "ADOPTING": "Its topics are being created. Keep the backup where it is.",
    "INTERRUPTED": "Not every topic was restored. Run `turnout pipeline restore` again with the same --backup.",
    "COPYING": "Its topics are served, and still read from the backup. Keep the backup until the state is DONE.",
    "FAILED": "The cluster still needs the backup. Fix the cause, and run `turnout pipeline restore` again.",
    "DONE": "The cluster no longer needs the backup.",
}


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "never"
    units = ((86_400, "d"), (3600, "h"), (60, "min"))
    length_s, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // length_s} {unit} ago"


def _backup_row(backups: dict[str, Any]) -> list[object]:
    latest = backups["latest"]
    place = [backups["scope"] or _WHOLE, backups["location"], _age(backups["ageSeconds"])]
    return [*place, latest["id"], latest["topics"], latest["missingTopics"], size(latest["bytes"])]


def _restore_lines(restore: dict[str, Any]) -> Iterator[str]:
    amount = f"{counted(restore['ledgersLeft'], 'ledger')} ({size(restore['bytesLeft'])})"
    left = f", {amount} left" if restore["ledgersLeft"] else ""
    waiting = f", waiting for {restore['waitingFor']}" if restore["waitingFor"] else ""
    yield f"Restore of {', '.join(restore['backups'])} from {restore['location']}: {restore['state']}{left}{waiting}"
    yield from (f"  {failure}" for failure in restore["failures"])
    if meaning := _RESTORE_STATES.get(restore["state"]):
        yield f"  {meaning}"


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    if rows := list(map(_backup_row, status["backups"])):
        yield from table(("SCOPE", "LOCATION", "LAST COMPLETE", "LATEST", "TOPICS", "MISSING", "SIZE"), rows)
    else:
        yield "No backup of this cluster has finished. Take one with `turnout pipeline backup`."
    for each in status["running"]:
        yield f"Backup {each['id']} of {each['scope'] or 'the cluster'} is running."
    for each in status["restores"]:
        yield from _restore_lines(each)


def _status(verb: Verb, session: AdminSession, args: Args) -> None:
    def lines(status: dict[str, Any]) -> Iterator[str]:
        yield from _status_lines(status)
        if any(each["state"] != "DONE" for each in status["restores"]):
            overview = health.storage_overview(session.admin)
            yield from health.verdicts_of_storage({k: it for k, it in overview.items() if it["status"] == "BACKUP"})

    session.show(verb.send(session.admin, args), lines)


VERBS: Final = (
    Verb("status", "Show the last backups, and the restores into this cluster.", "GET /backups", run=_status),
    Verb(
        "forget",
        "Stop showing the age of backups that are no longer taken. It deletes none of them.",
        "DELETE /backups",
        [
            required("--at", flag_types.ARCHIVE_URL, "Where they are.", "s3://vault/east", query="location"),
            option(
                "--scope",
                flag_types.TEXT,
                "The scope with which they were taken.  [default: everything]",
                query="scope",
            ),
        ],
        run=confirming(lambda _: "The cluster no longer reports the age of those backups. None of them was deleted."),
    ),
    Verb(
        "abandon-restore",
        "Stop waiting for an interrupted restore to be run again. The topics that it has restored stay.",
        "DELETE /backups/restore",
        [required("--from", flag_types.ARCHIVE_URL, "Where its backup is.", "s3://vault/east", query="location")],
        run=confirming(lambda _: "The restore is abandoned, and the topics that it has restored stay."),
    ),
)
