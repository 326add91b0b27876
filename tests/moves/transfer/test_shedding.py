import random
from statistics import pstdev

import pytest

from turnout.cluster.ownership.bundles import Bundle
from turnout.config.settings import Settings
from turnout.moves.transfer import splitting
from turnout.moves.transfer.shedding import BrokerLoad, BundleLoad, plan_transfers


def broker(name, *rates, **more):
    """Its load is a hundredth of its traffic."""
    bundles = [BundleLoad(f"{name}{number}", rate) for number, rate in enumerate(rates)]
    return BrokerLoad(name, sum(rates) / 100, bundles, **more)


def moves(*brokers, **settings):
    return [(each.bundle, each.destination) for each in plan_transfers(brokers, Settings(**settings)).transfers]


def test_half_the_gap_goes_from_the_heaviest_to_the_lightest():
    assert moves(broker("a", 30, 20, 20, 10), broker("b", 40), broker("c")) == [("a0", "c"), ("a3", "c")]


def test_an_even_load_moves_nothing():
    plan = plan_transfers([broker("a", 30, 20), broker("b", 20, 10)], Settings())
    assert (plan.transfers, plan.reason) == ([], "the load is even: its standard deviation is 0.10")


@pytest.mark.parametrize(
    ("brokers", "reason"),
    [
        ([broker("a", 40, 40), broker("b", 20)], "standard deviation of load is 0.30"),
        ([broker("a", 10, 10), broker("b", 1)], "broker b is nearly idle"),
        ([broker("a", 70, 20), *(broker(name, 50) for name in "bcd")], "broker a is overloaded"),
    ],
)
def test_each_trigger_says_why(brokers, reason):
    assert reason in plan_transfers(brokers, Settings()).transfers[0].reason


def test_a_broker_keeps_its_last_busy_bundle():
    assert moves(broker("a", 90, 0), broker("b")) == []


def test_a_bundle_that_is_too_large_is_exchanged_for_a_smaller():
    assert moves(broker("a", 60, 60), broker("b", 30, 30)) == [("a1", "b"), ("b0", "a")]


def test_a_cycle_is_skipped_while_any_broker_cools_down_or_is_unmeasured():
    assert moves(broker("a", 40, 40), broker("b"), broker("c", 9, cooling_down=True)) == []
    assert moves(broker("a", 40, 40), broker("b"), BrokerLoad("c", None, [])) == []


def test_a_bundle_that_has_just_moved_stays():
    heavy = BrokerLoad("a", 0.8, [BundleLoad("a0", 40, recently_moved=True), BundleLoad("a1", 40)])
    assert moves(heavy, broker("b")) == [("a1", "b")]


def test_only_so_many_brokers_shed_in_a_cycle():
    brokers = [broker("a", 45, 45), broker("b", 40, 40), broker("c"), broker("d")]
    assert [len(moves(*brokers, max_shedding_brokers=most)) for most in (1, 3)] == [1, 2]


@pytest.mark.parametrize("seed", range(200))
def test_every_cycle_evens_the_load_and_the_cycles_end(seed):
    dice = random.Random(seed)
    names = "abcdef"[: dice.randint(2, 6)]
    rates = {f"bundle{number}": dice.expovariate(0.1) for number in range(dice.randint(1, 30))}
    homes = {bundle: dice.choice(names[: dice.randint(1, len(names))]) for bundle in rates}

    def reports():
        held = {name: [BundleLoad(b, rates[b]) for b in rates if homes[b] == name] for name in names}
        return [BrokerLoad(name, sum(b.bytes_per_s for b in held[name]) / 100, held[name]) for name in names]

    for _ in range(20):
        spread = pstdev(each.load for each in reports())
        if not (transfers := plan_transfers(reports(), Settings()).transfers):
            return
        assert all(homes[each.bundle] == each.source for each in transfers)
        homes |= {each.bundle: each.destination for each in transfers}
        assert pstdev(each.load for each in reports()) < spread
    pytest.fail("the balancer never came to rest")


@pytest.mark.parametrize(
    ("algorithm", "cut"), [(splitting.BY_RANGE, 128), (splitting.BY_TOPICS, 25), (splitting.BY_TRAFFIC, 35)]
)
def test_where_a_bundle_is_cut(algorithm, cut):
    assert splitting.cuts(Bundle.parse("a/b/0x0_0x100"), algorithm, {10: 1, 20: 1, 30: 1, 40: 9}) == [cut]
