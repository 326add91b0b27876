import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.protocol.names import InvalidName, TopicName, decode_segment, encode_segment

AWKWARD = st.lists(st.sampled_from([*"/.%+ ~*\\:\0\né✓", "..", "://", "-partition-1", "persistent"]) | st.text()).map(
    "".join
)


@seeded
@given(AWKWARD)
def test_a_name_is_one_segment_of_a_path_and_decodes_to_itself(name):
    segment = encode_segment(name)
    assert decode_segment(segment) == name
    assert segment.isascii()
    assert not set(segment) & set("/\\\0 ")


@seeded
@given(AWKWARD)
def test_a_topic_name_is_refused_or_else_stays_in_its_namespace_and_parses_back(text):
    try:
        name = TopicName.parse(text)
    except InvalidName:
        return
    assert TopicName.parse(str(name)) == name
    assert not {name.namespace.tenant, name.namespace.local, name.encoded, name.base.encoded} & {"", ".", ".."}


def test_segments_are_spelled_as_java_s_url_encoder_does():
    assert encode_segment("a b*~+é:_-.") == "a+b*%7E%2B%C3%A9%3A_-."


@pytest.mark.parametrize(
    ("local", "index", "base"),
    [("t-partition-7", 7, "t"), ("t-partition-1-partition-2", 2, "t-partition-1"), ("t-partition-07", -1, None)],
)
def test_a_partition_knows_its_topic(local, index, base):
    name = TopicName.parse(local)
    assert (name.partition_index, name.base.local) == (index, base or local)


@pytest.mark.parametrize("text", ["", "a/b", "a/b/c/d", "x://a/b/c", "a/../c", "..-partition-0", "t" * 1025, b"\xff"])
def test_bad_names_are_refused(text):
    with pytest.raises(InvalidName):
        TopicName.parse(text)
