"""Taking over from Apache Pulsar, as a move: beside its brokers, or as the green of its own migration. No I/O."""

from collections.abc import Mapping
from typing import Final

from turnout.cluster.green_record import Source
from turnout.health.findings import admin_command, as_sentence
from turnout.health.moves.status import MoveState, MoveStatus, Obstacle, share, steps_of
from turnout.model.migration_types import Scope
from turnout.plurals import counted
from turnout.takeover.status import TakeoverStatus

_JOINED: Final = {
    "JOIN": "Turnout's brokers run beside Pulsar's",
    "HAND_OVER": "Namespaces are handed over, a bundle at a time",
    "FINISH": "Pulsar's brokers are stopped, and the takeover is finished",
}
_GREEN: Final = {"EXPECT": "This cluster is prepared", "MIGRATE": "Pulsar sends its clients here"}
_FINISH: Final = admin_command("takeover", "finish")


def of_joining(status: TakeoverStatus) -> MoveStatus:
    namespaces = status.namespaces
    bundles = sum(each.bundles for each in namespaces.values())
    progress = share(sum(each.bundles_on_turnout for each in namespaces.values()), bundles, "bundles")
    left = [name for name, each in namespaces.items() if each.served_by != "turnout"]
    is_moving = any(each.served_by == "moving" for each in namespaces.values())
    state, present = MoveState.RUNNING if is_moving else MoveState.WAITING, "HAND_OVER" if left else "FINISH"
    reason = cure = command = None
    if left and not is_moving:
        command = admin_command("takeover", "start", "--scope", left[0], "--wait")
        reason, cure = "It waits for you to hand over more.", f"Go on with a namespace, as with `{command}`."
    elif not left:
        reason, cure, command = "Nothing is left to hand over.", f"Stop Pulsar's brokers, and run `{_FINISH}`.", _FINISH
    move = MoveStatus(
        id="takeover",
        kind="takeover",
        title="The takeover from Apache Pulsar",
        state=state,
        phase=present,
        summary=f"Turnout serves {len(namespaces) - len(left):,} of {counted(len(namespaces), 'namespace')}.",
        reason=reason,
        cure=cure,
        command=command,
        progress=progress if left else None,
        steps=steps_of(_JOINED, present, state, progress if left else None),
    )
    for name in left:
        it = namespaces[name]
        if it.wished_for_turnout and it.blockers:
            command = admin_command("takeover", "give-back", "--scope", name)
            cure = f"Remove the blocker, and the handover goes on by itself. To leave it on Pulsar, run `{command}`."
            return move.held_by(Obstacle(f"{name} is blocked: {as_sentence(it.blockers[0])}", cure, command))
        if it.served_by == "moving" and it.waiting_for:
            reason = f"The handover of {name} has failed: {as_sentence(it.waiting_for)}"
            return move.held_by(Obstacle(reason, "Mend that, and the handover goes on by itself."))
    return move


def of_expecting(expected: Mapping[str, Source]) -> MoveStatus:
    source = next(iter(expected.values()))
    return MoveStatus(
        id="takeover",
        kind="takeover",
        title=f"The migration from Apache Pulsar's cluster {source.cluster!r}",
        state=MoveState.WAITING,
        phase="MIGRATE",
        summary=f"This cluster is ready for {', '.join(str(Scope(each)) for each in sorted(expected))}.",
        reason="Pulsar drives this migration, so only Pulsar knows how far it is.",
        cure=f"When the last client has left Pulsar, run `{_FINISH}`.",
        command=_FINISH,
        direction="incoming",
        source=source.cluster,
        steps=steps_of(_GREEN, "MIGRATE", MoveState.WAITING),
    )
