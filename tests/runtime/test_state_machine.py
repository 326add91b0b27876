import itertools

import pytest

from tests.surface.drawn_pages import STATE_TABLES
from turnout.runtime.state_machine import IllegalTransition, advance
from turnout.topics.state import CLOSING, TOPIC_TRANSITIONS, TopicState

each_table = pytest.mark.parametrize("table", STATE_TABLES.values(), ids=STATE_TABLES)


def reachable(table, state):
    found = {state}
    while more := {after for each in found for after in table[each]} - found:
        found |= more
    return found


@each_table
def test_a_table_has_every_state_and_each_can_be_reached_from_the_first(table):
    first = next(iter(table))
    assert set(table) == set(type(first)) == reachable(table, first)


@each_table
def test_only_what_the_table_lists_may_follow_a_state(table):
    for state, to in itertools.product(table, repeat=2):
        if to is state or to in table[state]:
            assert advance(table, state, to) is to
        else:
            with pytest.raises(IllegalTransition, match=f"{to.name}.* cannot follow .*{state.name}"):
                advance(table, state, to)


@pytest.mark.parametrize("state", TopicState)
def test_a_topic_can_always_be_released_and_never_opens_again(state):
    assert TopicState.RELEASED in reachable(TOPIC_TRANSITIONS, state)
    assert state not in CLOSING or reachable(TOPIC_TRANSITIONS, state) <= CLOSING
