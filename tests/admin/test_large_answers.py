"""A large answer is built in slices, between which other tasks run. `benchmarks/admin_calls.py` times the slices."""

import asyncio
import dataclasses
import itertools
from types import SimpleNamespace
from unittest import mock

from tests.support.messaging import path
from tests.support.peer import ids
from turnout.admin import sliced_topic_listing
from turnout.log.ack_state import AckState
from turnout.protocol.names import TopicName
from turnout.protocol.positions import Position
from turnout.runtime import simulation_seam
from turnout.topics import stats

COUNT = 2000


async def turns_during(work):
    """Returns the work's result, and how often another task ran meanwhile, on a clock that ticks at each look."""
    ticks = itertools.count(step=0.0001)
    simulation_seam.CURRENT.set(
        dataclasses.replace(real := simulation_seam.CURRENT.get(), monotonic=lambda: next(ticks))
    )
    task = asyncio.create_task(work)
    simulation_seam.CURRENT.set(real)
    turns = 0
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    return task.result(), turns


async def test_the_stats_of_many_partitions_are_summed_in_slices():
    each = [{"msgInCounter": 1, "subscriptions": {f"reader-{n}": {"msgBacklog": n}}} for n in range(COUNT)]
    total, turns = await turns_during(stats.summed(each))
    assert (total["msgInCounter"], len(total["subscriptions"])) == (COUNT, COUNT)
    assert turns > COUNT / 20


async def test_many_topics_are_listed_in_slices():
    names = [TopicName.parse(f"t{number}") for number in range(COUNT)]
    listed, turns = await turns_during(sliced_topic_listing.as_text(names))
    assert listed == list(map(str, names))
    assert turns > COUNT / 20


async def test_a_million_ack_holes_are_counted_without_visiting_each():
    (acks := AckState(0)).above.update(range(1, 2_000_000, 2))
    acks.add_range(3_000_000, 4_000_000)
    topic = SimpleNamespace(
        log=SimpleNamespace(index=SimpleNamespace(position=lambda at: Position(1, at))), subscriptions={}
    )
    with mock.patch.object(AckState, "next_unacked", autospec=True, side_effect=AckState.next_unacked) as visits:
        found = await stats._cursor_stats(topic, SimpleNamespace(name="sub", acks=acks, long_properties={}))
    assert found["totalNonContiguousDeletedMessagesRange"] == 1_000_001
    assert visits.call_count <= 1001


def test_ack_holes_are_counted_and_shown(cluster, connect, topic):
    peer = connect().subscribe(topic)
    peer.produce(topic)
    ledger = [peer.send("x") for _ in range(6)].pop().ledger
    delivered = ids(peer.take(6))
    peer.ack([delivered[index] for index in (1, 3, 4)])
    cursor = cluster.admin.get(f"{path(topic)}/internalStats")["cursors"]["sub"]
    assert cursor["totalNonContiguousDeletedMessagesRange"] == 2
    assert cursor["individuallyDeletedMessages"] == f"[({ledger}:0..{ledger}:1],({ledger}:2..{ledger}:4]]"
