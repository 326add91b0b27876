"""A migration as a move, at its source and at its target. No I/O.

Only the source knows the phase, and only the target knows how far it has copied. So each asks the other, and falls back
on its own records when there is no answer.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from turnout import amounts
from turnout.health.broker_report import DrainBacklog
from turnout.health.findings import admin_command, as_own_sentence, as_sentence
from turnout.health.moves.status import MoveProgress, MoveState, MoveStatus, Obstacle, marked, share, steps_of
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope
from turnout.moves.migration.state import AT_REST, CANCELLABLE, Migration, MigrationPhase, MigrationProgress
from turnout.moves.migration.target.incoming_migrations import IncomingMigration
from turnout.net.urls import split_hosts
from turnout.plurals import counted

ARRIVED: Final = "ARRIVED"
"""In place of a phase, on a target that has all the topics and cannot learn whether the source is done."""
_REFUSED_MS: Final = 10_000
"""For how long a topic may fail to move, as it does while its broker changes."""
_STANDSTILL_MS: Final = 30_000
_Phase = MigrationPhase


@dataclass(frozen=True, kw_only=True)
class MigrationFacts:
    """What the source knows of a migration besides its record."""

    now_ms: int
    progress: MigrationProgress = MigrationProgress()  # noqa: RUF009
    moved: MoveProgress | None = None
    """The topics that have moved, if they were counted."""
    drains: Sequence[DrainBacklog] = ()
    """From each broker."""
    silent_broker: str | None = None
    """One that does not answer, and so says nothing of its topics' drains."""
    at_target: MoveStatus | None = None
    """The target's storage move, or in a rollback its migration back."""
    target_fault: str | None = None
    """Why the target did not answer."""


def outgoing(migration: Migration, facts: MigrationFacts) -> MoveStatus:
    phase, titles = migration.phase, _titles(migration.mode, migration.target.name)
    state = _state_of(phase)
    progress = None if phase in AT_REST else _progress(migration, facts)
    if phase in (_Phase.ROLLBACK, _Phase.ROLLED_BACK):
        titles = _rollback_titles(migration.target.name)
    present = {_Phase.CANCEL: "MOVE"}.get(phase, None if phase in AT_REST else phase)
    steps = steps_of(titles, present, state, progress)
    if migration.cancelled or phase is _Phase.CANCELLED:
        steps = marked(marked(steps, MoveState.CANCELLED, "MOVE"), "skipped", "RENAME")
    status = MoveStatus(
        id=migration.id,
        kind="migration",
        title=_title(migration.mode, migration.scope, migration.source.name, migration.target.name),
        state=state,
        phase=phase,
        summary=_summary(migration, facts, titles[present] if present else ""),
        has_ended=phase in AT_REST,
        reason=as_own_sentence(migration.remark) if migration.remark else None,
        direction="outgoing",
        mode=migration.mode,
        scope=migration.scope or None,
        source=migration.source.name,
        target=migration.target.name,
        peer_admin_url=split_hosts(migration.target.admin_url)[0],
        started_at=migration.started_ms,
        progress=progress,
        steps=steps,
    )
    if phase in AT_REST:
        has_failed_rollback = migration.remark and migration.rollbacks and not migration.is_rollback_cancelled
        return replace(status, state=MoveState.FAILED) if has_failed_rollback and phase is _Phase.DONE else status
    if obstacle := _obstacle(migration, facts):
        return status.held_by(obstacle)
    if phase is _Phase.DRAIN and _has_only_delayed(facts):
        reason = "Only delayed messages are left. This cluster delivers each at its time, and must run until then."
        return replace(status, state=MoveState.WAITING, reason=reason, steps=marked(steps, MoveState.WAITING, phase))
    return status


def incoming(record: IncomingMigration, here: str, at_source: MoveStatus | None, fault: str | None) -> MoveStatus:
    """`at_source` is the source's own description, and `fault` why there is none."""
    source = record.source
    own = {"direction": "incoming", "peer_admin_url": split_hosts(source.admin_url)[0]}
    if at_source:
        # Its cure is for the source's operator, and it is a finding there.
        cure, command = (text and _at(source, text) for text in (at_source.cure, at_source.command))
        return replace(at_source, **own, cure=cure, command=command, needs_attention=False)
    titles, phase = _titles(record.mode, here), record.ended_in or ("MOVE" if record.is_open else ARRIVED)
    state = _state_of(record.ended_in) if record.ended_in else MoveState.RUNNING if record.is_open else MoveState.DONE
    steps = steps_of(titles, "MOVE" if record.is_open else None, state)
    if record.is_open:
        summary = f"Topics are arriving from {source.name!r}."
    elif record.ended_in:
        summary = _ending(record.ended_in, record.mode, source.name, here)
    else:
        summary = f"No more topics will arrive. Only {source.name!r} knows whether the migration has ended there."
        steps = steps[:2]
    if record.ended_in == _Phase.ROLLED_BACK:
        steps = steps_of(_rollback_titles(here), None, state)
    elif state is MoveState.CANCELLED:
        steps = marked(marked(steps, MoveState.CANCELLED, "MOVE"), "skipped", "RENAME")
    status = MoveStatus(
        id=record.id,
        kind="migration",
        title=_title(record.mode, record.scope, source.name, here),
        state=state,
        phase=phase,
        summary=summary,
        has_ended=not record.is_open,
        reason=fault and f"Cluster {source.name!r} cannot be asked: {as_sentence(fault)}",
        mode=record.mode,
        scope=record.scope or None,
        source=source.name,
        target=here,
        started_at=record.started_ms or None,
        steps=steps,
    )
    if record.is_open and status.reason:
        command = admin_command("migrations", "force", record.id, "--cluster", source.name)
        cure = f"Bring that cluster back. If it is gone for good, stop waiting for it with `{command}`."
        status = status.held_by(Obstacle(status.reason, cure, command, loses_data=True))
    return replace(status, **own)


def _at(cluster: RemoteCluster, text: str) -> str:
    """Points the commands in a text at another cluster, unless they name one already."""
    option = f"--admin-url {shlex.quote(split_hosts(cluster.admin_url)[0])}"
    return re.sub(f"(^|`){admin_command()} (?!--admin-url)", lambda found: f"{found[0]}{option} ", text)


def _title(mode: MigrationMode | None, scope: str, source: str, target: str) -> str:
    return f"The {mode or 'migration'} of {Scope(scope)} from {source!r} to {target!r}"


def _titles(mode: MigrationMode | None, target: str) -> dict[str, str]:
    history = {"EVACUATE": f"{target!r} copies the history to its own storage"}
    return {
        "PREPARE": f"{target!r} gets the tenants, namespaces and policies",
        "MOVE": f"Each topic moves to {target!r}",
        **({"DRAIN": "Subscriptions work off their backlogs"} if mode is MigrationMode.DRAIN else history),
        "RENAME": "Other regions learn of the new cluster",
    }


def _rollback_titles(target: str) -> dict[str, str]:
    return {"MOVE": _titles(None, target)["MOVE"], "ROLLBACK": f"{target!r} carries the topics back"}


def _state_of(phase: str) -> MoveState:
    ends = {"DONE": MoveState.DONE, "CANCELLED": MoveState.CANCELLED, "ROLLED_BACK": MoveState.CANCELLED}
    return ends.get(phase, MoveState.RUNNING)


def _progress(migration: Migration, facts: MigrationFacts) -> MoveProgress | None:
    if migration.phase in (_Phase.MOVE, _Phase.CANCEL):
        return facts.moved
    if migration.phase is _Phase.ROLLBACK:
        return facts.at_target.progress if facts.at_target else None
    if migration.phase is _Phase.EVACUATE and (copy := facts.at_target) and copy.kind == "evacuation" and copy.progress:
        return copy.progress
    if migration.phase in (_Phase.EVACUATE, _Phase.DRAIN):
        return share(facts.progress.total - facts.progress.left, facts.progress.total, "topics")
    return None


def _summary(migration: Migration, facts: MigrationFacts, step: str) -> str:
    source, target = migration.source.name, migration.target.name
    if migration.phase in AT_REST:
        return _ending(migration.phase, migration.mode, source, target)
    if migration.phase is _Phase.CANCEL:
        return "It is being cancelled. The topics that have begun to move finish, and the others stay."
    if migration.phase is _Phase.EVACUATE:
        return (
            f"The clients have moved. {target!r} reads the history from the storage of {source!r} until it has a copy."
        )
    if migration.phase is _Phase.DRAIN and (entries := sum(each.entries for each in facts.drains)):
        return f"New messages go to {target!r}. On {source!r}, a backlog of {counted(entries, 'entry')} is left."
    return f"{step}."


def _ending(phase: str, mode: MigrationMode | None, source: str, target: str) -> str:
    if phase == _Phase.ROLLED_BACK:
        return f"It was rolled back, and {source!r} serves the topics again."
    if phase == _Phase.CANCELLED:
        return f"It was cancelled. Topics that had moved stay on {target!r}, and the others on {source!r}."
    if mode is MigrationMode.DRAIN:
        return f"{target!r} serves the topics. Their earlier history stays on {source!r}."
    return f"{target!r} serves the topics, and has its own copy of their history."


def _has_only_delayed(facts: MigrationFacts) -> bool:
    return 0 < sum(each.entries for each in facts.drains) == sum(each.delayed_entries for each in facts.drains)


def _obstacle(migration: Migration, facts: MigrationFacts) -> Obstacle | None:
    phase, progress, target = migration.phase, facts.progress, migration.target
    can_cancel = phase in CANCELLABLE or (phase is _Phase.ROLLBACK and not migration.is_rollback_cancelled)
    cancel = admin_command("migrations", "cancel", migration.id)
    mend = "Mend that, and it goes on by itself." + (f" To stop it instead, run `{cancel}`." if can_cancel else "")
    if facts.target_fault:
        force = admin_command("migrations", "force", migration.id, "--cluster", target.name)
        command = cancel if migration.gives_up_target else force
        then = "" if migration.gives_up_target else f", and then `{cancel}`"
        cure = (
            f"Bring that cluster back, and the migration goes on by itself. If it is gone for good, run `{command}`"
            f"{then}. The topics that have left for it stay there."
        )
        reason = f"Cluster {target.name!r} cannot be asked: {as_sentence(facts.target_fault)}"
        return Obstacle(reason, cure, command, loses_data=True)
    if progress.failure and progress.failure.persists(facts.now_ms):
        reason = f"Its step {phase} keeps failing: {as_sentence(progress.failure.reason)}"
        return Obstacle(reason, mend, cancel if can_cancel else None)
    if phase is _Phase.DRAIN and (obstacle := _drain_obstacle(migration, facts)):
        return obstacle
    if phase is _Phase.DRAIN and facts.silent_broker:
        return Obstacle(f"Broker {facts.silent_broker} does not answer, so its topics cannot drain.", mend)
    waits = [(topic, reason) for topic, reasons in progress.topics.items() for reason in reasons]
    if phase is _Phase.EVACUATE and (failed := next((each for each in waits if " failed: " in each[1]), None)):
        retry = _at(target, admin_command("bookie-clusters", "retry", "--wait"))
        reason = f"{target.name!r} could not copy the history of {failed[0]}: {as_sentence(failed[1])}"
        return Obstacle(reason, f"Mend the cause, and run `{retry}`.", retry, MoveState.FAILED)
    if there := facts.at_target:
        reason = f"On {target.name!r}: {there.reason}"
        if there.needs_attention and phase is _Phase.ROLLBACK:
            cure, remote = _at(target, there.cure or ""), there.command and _at(target, there.command)
            return Obstacle(reason, cure, remote, there.state, there.loses_data)
        if there.needs_attention and there.state is MoveState.WAITING:
            return Obstacle(reason, mend)
        if there.state is MoveState.RUNNING:
            return None
    still_ms = facts.now_ms - progress.changed_at_ms
    limit_ms = _STANDSTILL_MS if phase in (_Phase.EVACUATE, _Phase.DRAIN) else _REFUSED_MS
    if not (waits and progress.changed_at_ms) or still_ms < limit_ms or _has_only_delayed(facts):
        return None
    if phase is _Phase.DRAIN:
        mend = "Check why those consumers do not ack, or why that cluster takes nothing. It then goes on by itself."
    reason = f"Nothing has changed for {amounts.duration(still_ms)}. For {waits[0][0]}: {as_sentence(waits[0][1])}"
    return Obstacle(reason, mend, cancel if can_cancel else None)


def _drain_obstacle(migration: Migration, facts: MigrationFacts) -> Obstacle | None:
    forced = {False: migration.forced_subscriptions, True: migration.forced_clusters}
    found = (each for backlog in facts.drains for each in backlog.obstacles if each.name not in forced[each.is_cluster])
    if not (first := min(found, key=lambda each: (each.topic, each.name), default=None)):
        return None
    flag = "--cluster" if first.is_cluster else "--subscription"
    command = admin_command("migrations", "force", migration.id, flag, first.name)
    if first.is_cluster:
        cure = f"Bring that cluster back. If it is gone for good, run `{command}`, and it never gets those entries."
    else:
        cure = (
            "Have a consumer of that subscription ack its backlog. If no one will, stop waiting for it with "
            f"`{command}`. Its backlog then stays on {migration.source.name!r}."
        )
    return Obstacle(f"{first.topic} waits for {as_sentence(first.reason)}", cure, command, loses_data=first.is_cluster)
