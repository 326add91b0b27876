"""A bundle's state under Pulsar's extensible load manager (PIP-192), and which states may follow it. No I/O.

Anyone may publish a state. Every reader then decides by the same rules whether it counts, so they all agree.
"""

from collections.abc import Container
from typing import Final, Literal

import msgspec

from turnout.takeover.join.ownership import Holder, Holding

StateName = Literal["Init", "Free", "Owned", "Assigning", "Releasing", "Splitting", "Deleted"]

_NEXT: Final[dict[StateName, tuple[StateName, ...]]] = {
    "Init": ("Free", "Owned", "Assigning", "Releasing", "Splitting", "Deleted"),
    "Free": ("Assigning", "Init"),
    "Owned": ("Splitting", "Releasing"),
    "Assigning": ("Owned",),
    "Releasing": ("Assigning", "Free"),
    "Splitting": ("Deleted",),
    "Deleted": ("Init",),
}


class UnitState(msgspec.Struct, frozen=True, kw_only=True):
    """Pulsar's `ServiceUnitStateData`."""

    state: StateName
    destination: str | None = msgspec.field(default=None, name="dstBroker")
    source: str | None = msgspec.field(default=None, name="sourceBroker")
    force: bool = False
    time_ms: int = msgspec.field(default=0, name="timestamp")
    version: int = msgspec.field(default=0, name="versionId")


def counts(present: UnitState | None, published: UnitState | None) -> bool:
    """Whether a published state replaces the present one, by the rules of `ServiceUnitStateDataConflictResolver`.

    Compaction leaves out states, so a first state and a jump in the version are taken on trust.
    """
    if published is None:
        return True
    if present is None:
        return published.force or published.state in _NEXT["Init"]
    if published.version != present.version + 1:
        return published.version > present.version
    if published.force:
        return True
    if published.state not in _NEXT[present.state]:
        return False
    if present.state == "Owned":
        has_fit_destination = not published.destination or (
            published.state == "Releasing" and published.destination != present.destination
        )
        return published.source == present.destination and has_fit_destination
    if published.state == "Init":
        return True
    if present.state in ("Free", "Init"):
        return present.state == "Init" or bool(published.destination and not published.source)
    has_same_brokers = (published.source, published.destination) == (present.source, present.destination)
    return has_same_brokers and (published.state != "Assigning" or bool(published.destination))


def holder_of(state: UnitState | None, live: Container[str | None], dead: Container[str | None]) -> Holder:
    """`live` and `dead` hold the ids of Turnout's brokers. Any other broker is taken for Pulsar's."""
    if state is None or state.state in ("Init", "Free", "Deleted"):
        return Holder(Holding.FREE)
    named = (state.destination if state.state in ("Owned", "Assigning") else state.source) or ""
    if named in dead and state.state == "Owned":
        return Holder(Holding.FREE)
    if named not in live:
        return Holder(Holding.PULSAR, named)
    holdings = {"Owned": Holding.CLAIMED, "Assigning": Holding.OFFERED}
    return Holder(holdings.get(state.state, Holding.RECALLED), named)


def owned_by(broker_id: str, present: UnitState | None, now_ms: int) -> UnitState:
    """The answer to an offer keeps its source, which then tells its clients where to go."""
    source = present.source if present and present.state == "Assigning" else None
    is_answer = present is not None and (present.state, present.destination) == ("Assigning", broker_id)
    return UnitState(
        state="Owned",
        destination=broker_id,
        source=source,
        force=not is_answer,
        time_ms=now_ms,
        version=_after(present),
    )


def released(present: UnitState, now_ms: int) -> UnitState:
    """Declining an offer keeps its source too, which then closes its clients."""
    if present.state == "Releasing":
        state: StateName = "Assigning" if present.destination else "Free"
        return msgspec.structs.replace(present, state=state, force=False, time_ms=now_ms, version=_after(present))
    source = present.destination if present.state == "Owned" else present.source
    return UnitState(state="Free", source=source, force=True, time_ms=now_ms, version=_after(present))


def _after(present: UnitState | None) -> int:
    return present.version + 1 if present else 1
