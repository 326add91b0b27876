"""The rules by which every broker under Pulsar's extensible load manager decides which published state counts."""

import itertools
import random
from pathlib import Path

import msgspec
import pytest

from tests.support.jvm.process import Jvm
from turnout.takeover.join.ownership import Holder, Holding
from turnout.takeover.join.service_unit_state import UnitState, counts, holder_of, owned_by, released

NAMES = ("Init", "Free", "Owned", "Assigning", "Releasing", "Splitting", "Deleted")
TURNOUT = {"t1", "t2"}


def pulsars_next(state, rng):
    """What one of Pulsar's brokers may publish on seeing `state`."""
    version, broker = state.version + 1 if state else 1, rng.choice(["p1", "p2"])
    if rng.random() < 0.1:
        return UnitState(state="Owned", destination=broker, force=True, version=version)
    match state:
        case None | UnitState(state="Free"):
            return UnitState(state="Assigning", destination=broker, version=version)
        case UnitState(state="Owned"):
            to = rng.choice([None, *sorted({"p1", "p2", *TURNOUT} - {state.destination})])
            return UnitState(state="Releasing", destination=to, source=state.destination, version=version)
        case UnitState(state="Releasing") if state.source not in TURNOUT:
            return msgspec.structs.replace(state, state="Assigning" if state.destination else "Free", version=version)
        case UnitState(state="Assigning") if state.destination not in TURNOUT:
            return msgspec.structs.replace(state, state="Owned", force=False, version=version)
    return None


@pytest.mark.parametrize("seed", range(20))
def test_what_turnout_publishes_counts_unless_another_state_has_come_first(seed):
    rng, state, seen = random.Random(seed), None, set()
    for _ in range(300):
        holder, me = holder_of(state, TURNOUT, ()), rng.choice(sorted(TURNOUT))
        mine, theirs = None, pulsars_next(state, rng)
        if holder.holding is Holding.RECALLED or (
            holder.holding in (Holding.CLAIMED, Holding.OFFERED) and rng.random() < 0.3
        ):
            mine = released(state, 0)
            assert not holder_of(mine, TURNOUT, ()).is_turnout
        elif holder.holding is not Holding.PULSAR:
            mine = owned_by(me, state, 0)
            assert holder_of(mine, TURNOUT, ()) == Holder(Holding.CLAIMED, me)
        rivals = [each for each in (mine, theirs) if each]
        rng.shuffle(rivals)
        assert all(counts(state, each) for each in rivals)
        assert not any(counts(rivals[0], each) for each in rivals), "neither the loser nor a resend counts"
        seen.add(holder.holding)
        state = rivals[0]
    assert seen == set(Holding)


def test_a_dead_turnout_brokers_bundle_is_free_and_a_dead_pulsar_brokers_is_left_to_pulsar():
    owned = UnitState(state="Owned", destination="t1", version=3)
    assert holder_of(owned, (), {"t1"}) == Holder(Holding.FREE)
    assert holder_of(owned, (), ()) == Holder(Holding.PULSAR, "t1")


@pytest.mark.jvm
@pytest.mark.compat
def test_every_pair_of_states_is_judged_as_pulsar_judges_it(tmp_path):
    def states(versions, forces):
        for name, to, source, version, force in itertools.product(NAMES, *[(None, "a", "b")] * 2, versions, forces):
            if (to or source or name == "Free") and (to or name != "Owned"):
                yield UnitState(state=name, destination=to, source=source, force=force, version=version)

    pairs = list(itertools.product([None, *states([5], [False])], [None, *states([4, 5, 6, 7], [False, True])]))
    (tmp_path / "pairs").write_bytes(b"".join(msgspec.json.encode(each) + b"\n" for pair in pairs for each in pair))
    said = Jvm(tmp_path, "pulsar", Path(__file__).with_name("StateRules.java"), "pairs").run().split()[-1]
    assert [pair for pair, verdict in zip(pairs, said, strict=True) if counts(*pair) != (verdict == "y")] == []
