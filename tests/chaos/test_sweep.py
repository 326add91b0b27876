import pytest

from tests.chaos.sweep import STORIES, Sweep
from tests.chaos.world import needs_linux, planted

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600), needs_linux]


@pytest.mark.parametrize("story", STORIES)
def test_a_move_ends_well_whichever_durable_step_a_broker_dies_at(story):
    with planted():
        sweep = Sweep(STORIES[story]).run()
    print(*sweep.died, *(f"not reached again: {each}" for each in sweep.missed), sep="\n")
    assert not sweep.problems, "\n\n".join(sweep.problems)
    assert {death.step.move for death in sweep.died} == set(STORIES[story].moves)
