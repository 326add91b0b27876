import pytest

from tests.simulation.sweep import FATES, MOVES, Fault, play


def story_of(world):
    return "\n".join(world.timeline)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("move", MOVES)
def test_a_move_ends_well_whichever_durable_step_is_struck(move):
    world, steps, _ = play(move)
    assert not world.failure, story_of(world)
    assert len(steps) >= 4
    for blow in (Fault(step, fate) for step in steps for fate in FATES):
        world, _, was_dealt = play(move, blow)
        assert not world.failure, story_of(world)
        assert was_dealt, blow
