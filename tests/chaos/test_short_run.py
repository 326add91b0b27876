import pytest

from tests.chaos.run import run_seed
from tests.chaos.world import needs_linux, with_failpoints

pytestmark = [pytest.mark.jvm, pytest.mark.slow, pytest.mark.timeout(900), needs_linux]


def test_every_move_and_every_fault_once(spark):
    with with_failpoints():
        verdict = run_seed(2, 15, spark)
    assert not verdict.problems, verdict
    undone = {f"{move} rollback" for move in ("switch", "carry", "drain")}
    assert set(verdict.moves) >= {"transfer", "switch", "evacuation", "cleanup", "drain", *undone}
    assert verdict.audited > 0
