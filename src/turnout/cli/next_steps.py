"""The last lines of a move's command, which say what has happened and what to do next.

The functions of a status are pure. A status may come from a broker of an earlier release, which lacks some fields.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Final

import click
from click.core import ParameterSource

from turnout.cli.status_polling import Status
from turnout.cli.verbs import AdminSession, Args, Verb
from turnout.plurals import counted, portion

_ADMIN: Final = re.compile("`turnout admin (?!--admin-url)")


def for_same_cluster(lines: Iterable[str]) -> list[str]:
    """Repeats the user's `--admin-url` in each suggested command, which would otherwise go to another cluster."""
    context = click.get_current_context(silent=True)
    while context and "admin_url" not in context.params:
        context = context.parent
    if not context or context.get_parameter_source("admin_url") is not ParameterSource.COMMANDLINE:
        return list(lines)
    option = f"--admin-url {shlex.quote(context.params['admin_url'])} "
    return [_ADMIN.sub(lambda found: found[0] + option, line) for line in lines]


def confirming(sentence: Callable[[Args], str]) -> Callable[[Verb, AdminSession, Args], None]:
    """Runs a verb whose route answers with no body, and says what it has done."""

    def run(verb: Verb, session: AdminSession, args: Args) -> None:
        session.show(verb.send(session.admin, args), lambda _: for_same_cluster([sentence(args)]))

    return run


def after_storage_move(status: Status) -> Iterator[str]:
    phase, move, source = status["phase"], status.get("operation") or "move", status.get("source")
    if phase == "IDLE":
        yield "No storage switch has been started on this cluster."
    elif phase not in ("ROLLBACK_WINDOW", "DONE", "DONE_WITH_FAILURES"):
        going_on = (
            "The cleanup" if phase == "CLEANUP" else "The cancellation" if status.get("cancelled") else f"The {move}"
        )
        yield f"{going_on} continues in the background. Follow it with `turnout admin bookie-clusters status --watch`."
    elif status["failedLedgers"] or phase == "DONE_WITH_FAILURES":
        yield f"The {move} has ended with failed ledgers. Nothing of them has been deleted."
    elif phase == "DONE":
        yield "The cleanup has finished, and the rollback window is closed."
        if source and source != status["activeCluster"]:
            yield (
                f"Keep the storage cluster {source} running for as long as it is registered. "
                "`turnout admin bookie-clusters list` says whether it can be unregistered."
            )
    else:
        yield from _in_rollback_window(status, move, source, status["activeCluster"])


def _in_rollback_window(status: Status, move: str, source: str | None, active: str) -> Iterator[str]:
    evacuate = f"`turnout admin bookie-clusters evacuate --source {source}`"
    if move == "switch":
        yield f"The switch is complete, and new ledgers are written to the storage cluster {active}."
        yield (
            f"Messages on the storage cluster {source} stay there until they age out. To move them now, run {evacuate}."
        )
        yield "To undo the switch, run `turnout admin bookie-clusters rollback` before the window ends."
    elif move == "rollback":
        yield f"The rollback is complete, and new ledgers are written to the storage cluster {active} again."
        yield (
            f"Messages that were written to the storage cluster {source} meanwhile stay there. To move them too, run "
            f"{evacuate}."
        )
    elif status.get("cancelled"):
        yield (
            f"The {move} was cancelled. The ledgers that it had not moved are still on the storage cluster {source}."
        )
        if source != active:
            yield f"To move them, run {evacuate}."
    else:
        is_known = move == "evacuation" and "cancelled" in status
        yield (
            f"The evacuation is complete, and the ledgers that were on the storage cluster {source} are now read from "
            f"{active}."
            if is_known
            else f"The {move} has ended."
        )
        yield (
            "Old copies are deleted when the rollback window ends. "
            "To end it now, run `turnout admin bookie-clusters cleanup --force`."
        )


def after_migration(status: Status) -> Iterator[str]:
    migration, phase, target = status["id"], status["phase"], status["target"]
    moved, topics = status.get("movedCount", 0), status.get("topicCount", 0)
    if phase == "ROLLED_BACK":
        yield f"The rollback is complete: every topic that had moved to {target} has come back."
        if topics:  # Otherwise a later migration may have taken them.
            yield f"If you have pointed applications at {target}, point them back at this cluster."
    elif phase == "CANCELLED":
        if moved or any(each["state"] == "moving" for each in status.get("topics", ())):
            yield f"The migration was cancelled. Topics that had already left stay on {target}, and the rest stay here."
            yield f"To bring them back, run `turnout admin migrations rollback {migration}`."
        else:
            yield f"The migration was cancelled, and none of its topics is on {target}."
    elif phase == "DONE":
        amount = counted(moved, "topic") if moved == topics else portion(moved, topics, "topic")
        yield f"The migration is complete, with {amount} on {target}." if topics else "The migration is complete."
        if moved:
            yield from _after_topics_moved(status)
    else:
        if topics and phase != "ROLLBACK":
            yield f"Moved so far: {portion(moved, topics, 'topic')}."
        move = {"ROLLBACK": "rollback", "CANCEL": "cancellation"}.get(phase, "migration")
        follow = f"`turnout admin migrations status {migration} --wait`"
        yield f"The {move} continues in the background. Follow it with {follow}."


def _after_topics_moved(status: Status) -> Iterator[str]:
    if status["mode"] == "drain":
        yield "A drain copies no messages, so those from before it stay on this cluster."
    yield f"Point applications at {status['target']}. Until then, keep this cluster running, since it redirects them."
    yield f"It has redirected {counted(status['lateClients'], 'new client')} since its brokers last started."


def after_takeover(status: Status, verb: str, scope: str | None, *, is_dry_run: bool) -> Iterator[str]:
    namespaces, within = status["namespaces"].values(), f" --scope {shlex.quote(scope)}" if scope else ""
    served_by = [each["servedBy"] for each in namespaces]
    if is_dry_run:
        if not any(each["blockers"] for each in namespaces):
            yield "Nothing blocks the takeover. To start it, run this command again without --dry-run."
    elif "moving" in served_by:
        follow = f"`turnout admin takeover status --wait{within}`"
        yield f"The handover continues in the background. Follow it with {follow}."
    elif verb == "start" and (taken := served_by.count("turnout")):
        undo = f"`turnout admin takeover give-back{within}`"
        yield f"Turnout serves {portion(taken, len(served_by), 'namespace')}. To undo that, run {undo}."
    elif verb == "give-back":
        yield f"Apache Pulsar serves {portion(served_by.count('pulsar'), len(served_by), 'namespace')}."
