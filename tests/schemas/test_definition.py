import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.errors import IncompatibleSchema, InvalidSchema
from turnout.schemas.definition import Schema, SchemaType, check_consumer, check_evolution, find_equal

FIELDS = st.dictionaries(st.sampled_from("abc"), st.booleans())
"""Each field's name, and whether it has a default."""


def record(fields, **dumping):
    listed = [{"name": name, "type": "int", **({"default": 0} if default else {})} for name, default in fields.items()]
    return Schema("AVRO", json.dumps({"type": "record", "name": "R", "fields": listed}, **dumping).encode())


def may_follow(new, earlier, strategy):
    try:
        check_evolution(new, earlier, strategy)
    except IncompatibleSchema:
        return False
    return True


def can_read(reader, writer):
    return all(has_default or name in writer for name, has_default in reader.items())


@seeded
@given(FIELDS, st.lists(FIELDS, min_size=1, max_size=3))
def test_each_strategy_allows_exactly_what_its_readers_can_read(new, earlier):
    backward, forward = [can_read(new, old) for old in earlier], [can_read(old, new) for old in earlier]
    expected = {
        "ALWAYS_COMPATIBLE": True,
        "ALWAYS_INCOMPATIBLE": False,
        "BACKWARD": backward[-1],
        "FORWARD": forward[-1],
        "FULL": backward[-1] and forward[-1],
        "BACKWARD_TRANSITIVE": all(backward),
        "FORWARD_TRANSITIVE": all(forward),
        "FULL_TRANSITIVE": all(backward + forward),
    }
    assert {rule: may_follow(record(new), list(map(record, earlier)), rule) for rule in expected} == expected


@seeded
@given(FIELDS, FIELDS)
def test_spacing_and_the_order_of_keys_make_no_new_version(one, other):
    assert record(one).is_same(record(other, indent=2, sort_keys=True)) == (list(one.items()) == list(other.items()))


def test_both_halves_of_a_key_value_schema_must_fit():
    def pair(key, value):
        return Schema.key_value(
            record(key).data, record(value).data, {"key.schema.type": "AVRO", "value.schema.type": "AVRO"}
        )

    assert may_follow(pair({"a": True}, {"b": True}), [pair({}, {})], "FULL")
    assert not may_follow(pair({"a": False}, {}), [pair({}, {})], "FULL")
    assert not may_follow(pair({}, {"b": False}), [pair({}, {})], "FULL")


@seeded
@given(FIELDS, FIELDS)
def test_a_record_s_name_has_no_bearing(new, old):
    renamed = Schema("AVRO", record(new).data.replace(b'"R"', b'"Renamed"'))
    assert may_follow(renamed, [record(old)], "BACKWARD") == can_read(new, old)


def test_a_schema_cannot_change_its_type():
    with pytest.raises(IncompatibleSchema, match="one is STRING and the other AVRO"):
        check_evolution(Schema("STRING", b""), [record({})], "BACKWARD")


WORDS = st.sampled_from(["type", "name", "fields", "record", "int", "enum", "symbols", "items", "array", "R"])
JSON = st.recursive(WORDS | st.none() | st.integers(), lambda part: st.lists(part) | st.dictionaries(WORDS, part))


@seeded
@given(st.sampled_from([*SchemaType.__members__, "NEW"]), st.binary() | JSON.map(json.dumps).map(str.encode))
def test_a_definition_is_refused_as_invalid_or_else_can_be_compared(kind, data):
    with suppress(InvalidSchema):
        (schema := Schema(kind, data)).validate()
        assert schema.is_same(schema)
        assert may_follow(schema, [schema], "FULL")


def with_field(kind, default, namespace="shop", more=(), **dumping):
    fields = [
        {"name": "a", "type": kind, "default": default},
        *({"name": n, "type": "int", "default": 0} for n in more),
    ]
    described = {"type": "record", "name": "R", "namespace": namespace, "fields": fields}
    return Schema("AVRO", json.dumps(described, **dumping).encode())


@pytest.mark.parametrize("in_pair", [False, True])
@pytest.mark.parametrize("fault", [("int", 0, "my-app"), ("string", None), ("double", float("nan"))], ids=str)
def test_clients_of_versions_that_the_first_release_stored_are_still_admitted(fault, in_pair):
    def version(more, **dumping):
        schema = with_field(*fault, more=more, **dumping)
        return Schema.key_value(b"", schema.data, {"value.schema.type": "AVRO"}) if in_pair else schema

    stored = [version(""), version("b")]
    for number, more in enumerate(("", "b")):
        for schema in (version(more), version(more, indent=1)):
            if (found := find_equal(schema, stored)) is None:  # As in Pulsar, a valid pair is told apart by its bytes.
                assert (in_pair, may_follow(schema, stored, "FULL")) == (True, True)
            else:
                assert found == number
            for strategy in ("FULL", "FULL_TRANSITIVE"):
                check_consumer(schema, stored, strategy)


@pytest.mark.parametrize("bad_default", [None, float("nan")])
def test_a_schema_that_was_mended_under_the_first_release_can_go_on_changing(bad_default):
    stored, new = [with_field("double", bad_default), with_field("double", 0.0)], with_field("double", 0.0, more="b")
    assert find_equal(new, stored) is None
    assert may_follow(new, stored, "FULL")
