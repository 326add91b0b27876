import itertools

import pytest

from turnout.cluster.membership import BrokerRef
from turnout.cluster.ownership.states import FREE, NEXT, BundleOwnership, BundleState, owned_by, repaired

SOURCE, DESTINATION = BrokerRef("a:1", "1"), BrokerRef("b:1", "1")
IN_MOTION = [BundleOwnership(state, SOURCE, DESTINATION) for state in (BundleState.RELEASING, BundleState.ASSIGNING)]
CLAIMS = [
    FREE,
    owned_by(SOURCE),
    BundleOwnership(BundleState.SPLITTING, SOURCE),
    BundleOwnership(BundleState.RELEASING, SOURCE),
    *IN_MOTION,
]
SURVIVORS = [set(), {SOURCE}, {DESTINATION}, {SOURCE, DESTINATION}]


@pytest.mark.parametrize(("claim", "alive"), list(itertools.product(CLAIMS, SURVIVORS)))
def test_a_repair_leaves_the_bundle_free_or_with_a_live_broker_and_is_final(claim, alive):
    result = repaired(claim, alive)
    assert result == FREE or result.owner in alive
    assert repaired(result, alive) == result
    assert result == claim or not alive >= set(claim.brokers)


@pytest.mark.parametrize("claim", IN_MOTION)
def test_a_dead_source_s_bundle_goes_where_it_was_headed(claim):
    assert repaired(claim, {DESTINATION}) == owned_by(DESTINATION)


def test_a_live_source_that_is_still_sealing_keeps_its_bundle():
    assert [repaired(claim, {SOURCE}) for claim in IN_MOTION] == [IN_MOTION[0], owned_by(SOURCE)]


def test_a_restarted_broker_is_not_its_former_self():
    assert repaired(owned_by(SOURCE), {BrokerRef(SOURCE.id, "2")}) == FREE


def test_every_state_in_motion_can_be_taken_back():
    resting = {BundleState.OWNED, BundleState.DELETED}
    assert all(BundleState.OWNED in NEXT[state] for state in set(BundleState) - resting)
