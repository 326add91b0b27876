"""The storage switch in its four forms, offloads and restores, as moves. No I/O."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from turnout import amounts
from turnout.health.findings import admin_command, as_sentence
from turnout.health.moves.status import (
    MoveProgress,
    MoveState,
    MoveStatus,
    Obstacle,
    TopicInMove,
    marked,
    share,
    steps_of,
)
from turnout.health.records import ClusterRecords
from turnout.health.survey import Survey
from turnout.model.backup_calls import RestoreState, RestoreStatus
from turnout.moves.offload.service import OffloadStatus
from turnout.moves.switch.state import AT_REST, COPYING, FailedLedger, SwitchOperation, SwitchPhase, SwitchRecord
from turnout.plurals import counted

STORAGE_MOVE: Final = "storage"
"""The id of the present run of the switch's record, or of the last. The cluster keeps no earlier one."""
_CONFIRMATION_MS: Final = 15_000
_STANDSTILL_MS: Final = 600_000
"""Progress is counted in whole ledgers, so it may not change for minutes."""
_LARGE_LEDGER_BYTES: Final = 2 * 2**30
_RETRY: Final = admin_command("bookie-clusters", "retry", "--wait")

_CONFIRMING: Final = (SwitchPhase.SWITCH_TRIGGERED, SwitchPhase.ROLLBACK)
_ENDS: Final = (SwitchPhase.DONE, SwitchPhase.DONE_WITH_FAILURES)
_SWITCHING: Final = {
    "SWITCH_TRIGGERED": "Every broker writes to the new storage",
    "LIVE_DUAL_READ": "Idle topics go on to a new ledger",
}
_COPYING: Final = {
    "BUILD": "Spark copies ledgers",
    "PROMOTE": "The copies are checked and put to use",
    "ROLLBACK_WINDOW": "The old copies are kept for a rollback",
    "CLEANUP": "The old copies are deleted",
}
_RESTORING: Final = {"ADOPTING": "The topics are created", "COPYING": "Their ledgers are copied from the backup"}


def of_switch(survey: Survey, records: ClusterRecords) -> MoveStatus | None:
    record, phase = records.switch, records.switch.phase
    if phase is SwitchPhase.IDLE or not record.activity:
        return None
    titles = _COPYING if record.operation is SwitchOperation.EVACUATION else _SWITCHING | _COPYING
    present = None if phase in _ENDS else SwitchPhase.SWITCH_TRIGGERED if phase in _CONFIRMING else phase
    is_kept = phase is SwitchPhase.ROLLBACK_WINDOW
    state = MoveState.DONE if phase in _ENDS else MoveState.WAITING if is_kept else MoveState.RUNNING
    progress = _copied(records) if phase is SwitchPhase.BUILD else None
    steps = steps_of(titles, present, state, progress)
    if phase in AT_REST and (record.cancelled or record.failed) and not records.switch_progress.ledgers_done:
        steps = marked(steps, "skipped", SwitchPhase.PROMOTE)
    if phase in AT_REST and record.cancelled:
        steps, state = marked(steps, MoveState.CANCELLED, SwitchPhase.BUILD), MoveState.CANCELLED
    status = MoveStatus(
        id=STORAGE_MOVE,
        kind=record.activity,
        title=f"The storage {record.activity} from {record.source!r} to {record.target!r}",
        state=state,
        phase=phase,
        summary=_switch_summary(survey, records, titles[present] if present else ""),
        has_ended=phase in _ENDS,
        source=record.source,
        target=record.target,
        progress=progress,
        steps=steps,
        topics=_failed_topics(record.failed),
    )
    if phase in AT_REST and record.failed:
        failed = status.held_by(_after_failures(record))
        return replace(failed, steps=marked(steps, MoveState.FAILED, SwitchPhase.BUILD))
    if state is MoveState.WAITING:
        command = admin_command("bookie-clusters", "cleanup", "--force")
        reason = f"The rollback window is open until {amounts.moment(record.window_ends_ms or 0)}."
        return replace(status, reason=reason, cure=f"To end it early, run `{command}`.", command=command)
    return status.held_by(None if phase in AT_REST else _switch_obstacle(survey, records))


def of_offload(offload: OffloadStatus, records: ClusterRecords) -> MoveStatus | None:
    if not (offload.ledgers_total or offload.failed_ledger_count):
        return None
    is_busy = records.switch.phase in AT_REST and bool(offload.waiting_for)
    is_idle = not is_busy and (offload.ledgers_done >= offload.ledgers_total or records.switch.phase not in AT_REST)
    state = MoveState.DONE if is_idle else MoveState.RUNNING
    progress = None if is_idle else share(offload.bytes_done, offload.bytes_total, "bytes")
    copied = (
        f"{offload.ledgers_done:,} of {counted(offload.ledgers_total, 'ledger')} ({amounts.size(offload.bytes_done)})"
    )
    status = MoveStatus(
        id="offload",
        kind="offload",
        title="The offload to archives",
        state=state,
        phase="IDLE" if is_idle else "COPYING",
        summary=f"Its {'last' if is_idle else 'present'} round has copied {copied}.",
        has_ended=is_idle and not offload.failed_ledger_count,
        source=records.active.active,
        progress=progress,
        steps=steps_of({"COPYING": "Ledgers that are due are copied to an archive"}, "COPYING", state, progress),
        topics=_failed_topics(offload.failed_ledgers),
    )
    if not offload.failed_ledgers:
        return status
    cure = "Mend the archive or the storage that the cause names. The leader keeps trying, and deletes nothing."
    reason = _failures("offloaded", offload.failed_ledgers, offload.failed_ledger_count)
    failed = status.held_by(Obstacle(reason, cure, state=MoveState.FAILED))
    return replace(failed, steps=marked(status.steps, MoveState.FAILED, "COPYING"))


def of_restore(restore: RestoreStatus, switch: MoveStatus | None) -> MoveStatus:
    is_done = restore.state is RestoreState.DONE
    present = "ADOPTING" if restore.state in (RestoreState.ADOPTING, RestoreState.INTERRUPTED) else "COPYING"
    state = MoveState.DONE if is_done else MoveState.RUNNING
    is_being_copied = switch and switch.phase in COPYING and (switch.source or "").endswith(restore.identity[-8:])
    progress = switch.progress if switch and is_being_copied else None
    left = f"{counted(restore.ledgers_left, 'ledger')} ({amounts.size(restore.bytes_left)})"
    summary = f"The restored topics are served, and still read {left} from the backup."
    status = MoveStatus(
        id=f"restore-{restore.identity[-8:]}",
        kind="restore",
        title=f"The restore of {', '.join(restore.backups)} from {restore.location}",
        state=state,
        phase=restore.state,
        summary="Everything has been copied in, so this cluster no longer needs the backup." if is_done else summary,
        has_ended=is_done,
        reason=restore.waiting_for and f"It waits for {as_sentence(restore.waiting_for)}",
        source=restore.location,
        started_at=restore.started_at_ms,
        progress=progress,
        steps=steps_of(_RESTORING, None if is_done else present, state, progress),
    )
    if restore.state is RestoreState.INTERRUPTED:
        command = admin_command("backups", "abandon-restore", "--from", restore.location)
        cure = f"Run the same restore command again. To keep only the topics that it has restored, run `{command}`."
        return status.held_by(Obstacle("The restore command stopped before it had created every topic.", cure, command))
    if restore.state is RestoreState.FAILED:
        reason = f"Some ledgers could not be copied from the backup, such as {as_sentence(restore.failures[0])}"
        cure = f"Make the backup readable, and run `{_RETRY}`. The leader also tries again every five minutes."
        return status.held_by(Obstacle(reason, cure, _RETRY, MoveState.FAILED))
    if switch and is_being_copied and switch.needs_attention:
        return replace(status.held_by(Obstacle(switch.reason or "", switch.cure or "")), needs_attention=False)
    return status


def _copied(records: ClusterRecords) -> MoveProgress | None:
    now = records.switch_progress
    return share(now.bytes_done, now.bytes_total, "bytes") or share(now.ledgers_done, now.ledgers_total, "ledgers")


def _switch_summary(survey: Survey, records: ClusterRecords, step: str) -> str:
    record, now = records.switch, records.switch_progress
    if record.phase not in AT_REST:
        return f"{step}." + (f" It waits for {as_sentence(now.waiting_for)}" if now.waiting_for else "")
    if record.cancelled:
        what = "It was cancelled."
    elif record.operation is SwitchOperation.EVACUATION:
        what = f"It has copied {counted(now.ledgers_done, 'ledger')} ({amounts.size(now.bytes_done)})."
    else:
        what = f"New messages go to {record.target!r}."
    is_registered = any(each.name == record.source for each in records.storages)
    if record.source == record.target:
        return what
    if not is_registered:
        return f"{what} {record.source!r} has been unregistered."
    if not survey.census or survey.census.placement != records.placement:
        return f"{what} What is left on {record.source!r} is still being counted."
    held = survey.census.holdings[record.source or ""]
    if count := held.ledgers + held.lent_ledgers:
        left = f"{counted(count, 'ledger')} ({amounts.size(held.bytes + held.lent_bytes)})"
        return f"{what} {record.source!r} still holds the only copy of {left}, so keep it running."
    if held.retired_ledgers or record.previous == record.source:
        return f"{what} {record.source!r} is needed only for a rollback."
    return f"{what} Nothing is left on {record.source!r}."


def _switch_obstacle(survey: Survey, records: ClusterRecords) -> Obstacle | None:
    record, now = records.switch, records.switch_progress
    if record.operation is SwitchOperation.EVACUATION:
        command = admin_command("bookie-clusters", "cancel") if record.phase in COPYING else None
    else:
        command = admin_command("bookie-clusters", "rollback") if record.previous else None
    if record.phase is SwitchPhase.CLEANUP or record.forced or survey.fault_of(record.source or ""):
        command = command if record.operation is SwitchOperation.EVACUATION else None
    cure = "Mend that, and it goes on by itself." + (f" To stop it instead, run `{command}`." if command else "")
    if now.failure and now.failure.persists(survey.now_ms):
        return Obstacle(f"Its step {record.phase} keeps failing: {as_sentence(now.failure.reason)}", cure, command)
    if record.phase not in COPYING and not record.forced and (fault := survey.fault_of(record.source or "")):
        command = admin_command("bookie-clusters", "switch", "--target", record.target, "--force")
        cure = f"Bring that storage back. To go on without it, run `{command}`."
        return Obstacle(f"Storage {record.source!r} cannot be used: {as_sentence(fault)}", cure, command)
    limit_ms = _CONFIRMATION_MS if record.phase in _CONFIRMING else _STANDSTILL_MS
    if record.max_bytes_per_second:
        limit_ms += 1000 * _LARGE_LEDGER_BYTES // record.max_bytes_per_second
    if now.changed_at_ms and (still_ms := survey.now_ms - now.changed_at_ms) > limit_ms:
        waits = f" It waits for {as_sentence(now.waiting_for)}" if now.waiting_for else " The leader's log may say why."
        return Obstacle(
            f"It has made no progress in {record.phase} for {amounts.duration(still_ms)}.{waits}", cure, command
        )
    return None


def _after_failures(record: SwitchRecord) -> Obstacle:
    skip = admin_command("bookie-clusters", "skip", "--topic", record.failed[0].topic)
    cure = (
        f"Mend the cause, and run `{_RETRY}`. Nothing of those ledgers has been deleted. If one is lost for good, "
        f"give up its messages, as with `{skip} --ledger {record.failed[0].ledger_id}`."
    )
    return Obstacle(_failures("moved", record.failed, record.failed_count), cure, _RETRY, MoveState.FAILED)


def _failures(verb: str, failed: Sequence[FailedLedger], count: int) -> str:
    first = failed[0]
    example = f"For ledger {first.ledger_id} of {first.topic}: {as_sentence(first.reason)}"
    return f"{counted(count, 'ledger')} could not be {verb}. {example}"


def _failed_topics(failed: Sequence[FailedLedger]) -> list[TopicInMove]:
    by_topic: dict[str, list[str]] = {}
    for each in failed:
        by_topic.setdefault(each.topic, []).append(f"{each.kind} ledger {each.ledger_id}: {each.reason}")
    return [TopicInMove(topic, "failed", reasons) for topic, reasons in by_topic.items()]
