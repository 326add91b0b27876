import pytest

from tests.chaos.sweep import DEATHS, LOST_REPLIES, STORIES, Sweep
from tests.chaos.world import needs_linux, with_failpoints

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600), needs_linux]


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("kinds", [DEATHS, LOST_REPLIES], ids=["deaths", "lost replies"])
def test_a_move_ends_well_whichever_durable_step_is_struck(story, kinds):
    with with_failpoints():
        sweep = Sweep(STORIES[story], kinds).run()
    print(*sweep.dealt, *(f"not reached again: {each}" for each in sweep.missed), sep="\n")
    assert not sweep.problems, "\n\n".join(sweep.problems)
    assert {blow.step.move for blow in sweep.dealt} == set(STORIES[story].moves)
