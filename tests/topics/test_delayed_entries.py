"""The tracker of delayed entries beside a plain dictionary."""

from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.log.ack_state import AckState
from turnout.topics.dispatch import delayed_delivery

TIMES = st.integers(0, 50)


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["add"] * 4 + ["ack", "take"]), TIMES), max_size=80), st.sampled_from([3, 999])
)
def test_each_entry_comes_out_once_when_it_is_due_unless_it_was_acked(steps, packed_at):
    tracker, acks, due_at = delayed_delivery.DelayedEntries(), AckState(0), {}
    with mock.patch.object(delayed_delivery, "_PACKED_AT", packed_at):
        for offset, (step, number) in enumerate([*steps, ("take", 50)]):
            if step == "add" and offset not in acks:
                tracker.add(offset, due_at.setdefault(offset, number))
            elif step == "ack":
                acks.add(number)
                tracker.drop_acked(acks)
                due_at.pop(number, None)
            elif step == "take":
                due = sorted((each for each in due_at if due_at[each] <= number), key=due_at.get)
                assert tracker.take_due(number) == due
                due_at = {each: time for each, time in due_at.items() if time > number}
            assert (set(tracker.offsets), tracker.next_due_ms()) == (due_at.keys(), min(due_at.values(), default=None))
