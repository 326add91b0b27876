"""`turnout admin backups`: what the cluster knows of its backups and restores. `turnout pipeline` makes them."""

from collections.abc import Iterator
from typing import Any, Final

from turnout.cli import flag_types
from turnout.cli.terminal_text import size, table
from turnout.cli.verb_flags import option, required
from turnout.cli.verbs import Verb

_WHOLE: Final = "(everything)"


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
    left = f", {restore['ledgersLeft']} ledgers ({size(restore['bytesLeft'])}) left" if restore["ledgersLeft"] else ""
    waiting = f", waiting for {restore['waitingFor']}" if restore["waitingFor"] else ""
    yield f"Restore of {', '.join(restore['backups'])} from {restore['location']}: {restore['state']}{left}{waiting}"
    yield from (f"  {failure}" for failure in restore["failures"])


def _status_lines(status: dict[str, Any]) -> Iterator[str]:
    if rows := list(map(_backup_row, status["backups"])):
        yield from table(("SCOPE", "LOCATION", "LAST COMPLETE", "LATEST", "TOPICS", "MISSING", "SIZE"), rows)
    else:
        yield "No backup of this cluster has finished. Take one with `turnout pipeline backup`."
    for each in status["running"]:
        yield f"Backup {each['id']} of {each['scope'] or 'the cluster'} is running."
    for each in status["restores"]:
        yield from _restore_lines(each)


VERBS: Final = (
    Verb("status", "Show the last backups, and the restores into this cluster.", "GET /backups", show=_status_lines),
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
    ),
    Verb(
        "abandon-restore",
        "Stop waiting for an interrupted restore to be run again. The topics that it has restored stay.",
        "DELETE /backups/restore",
        [required("--from", flag_types.ARCHIVE_URL, "Where its backup is.", "s3://vault/east", query="location")],
    ),
)
