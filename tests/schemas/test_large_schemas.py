"""Schemas that are deep, wide or costly get a verdict, or a refusal that says why."""

import pytest

from tests.schemas import cases
from tests.schemas.cases import Given, described, record
from turnout.errors import InvalidSchema
from turnout.schemas import avro_resolution
from turnout.schemas.definition import Schema, check_evolution


def nested(depth, innermost):
    opening = "".join(f'{{"type":"record","name":"R{n}","fields":[{{"name":"a","type":["null",' for n in range(depth))
    return Given("AVRO", f'{opening}"{innermost}"{"]}]}" * depth}')


def chained(length, innermost):
    """Flat JSON, in which the first record refers to the second, and so on."""
    links = [record(("next", f"R{n + 1}" if n + 1 < length else innermost), name=f"R{n}") for n in range(length)]
    return described(record(*((f"f{n}", link) for n, link in enumerate(links))))


def union_of_records(prefix, count):
    return described(record(("a", [record((f"f{n}", "int"), name=f"{prefix}{n}") for n in range(count)])))


@pytest.mark.parametrize(("build", "size"), [(nested, 220), (chained, 3000)])
def test_a_change_at_the_bottom_of_a_deep_schema_is_found(cluster, topic, build, size):
    with cases.asking(cluster, f"public/default/{topic}") as ask:
        assert ask.produce(build(size, "int")) + ask.consume(build(size, "long")) == "0+"
        assert ask.produce(build(size, "string")) == "-"
        assert "int cannot be read as" in ask.reason


def test_json_that_is_too_deep_is_refused_on_every_route(cluster, topic):
    deep = Given("AVRO", "[" * 200_000)
    with cases.asking(cluster, f"public/default/{topic}") as ask:
        ask.produce(described("int"))
        for bring in (ask.produce, ask.consume, ask.upload, ask.test):
            assert bring(deep) == "-"
            assert "nested too deeply" in ask.reason
    assert cluster.admin.post(f"/schemas/public/default/{topic}/version", deep.as_upload()) == {"version": -1}


def test_a_union_of_thousands_of_records_may_gain_one(cluster, topic):
    with cases.asking(cluster, f"public/default/{topic}") as ask:
        assert ask.produce(union_of_records("R", 3000)) + ask.consume(union_of_records("R", 3001)) == "0+"


def test_a_comparison_that_is_too_much_work_is_given_up(monkeypatch):
    monkeypatch.setattr(avro_resolution, "MAX_STEPS", 10_000)
    old, new = (Schema("AVRO", union_of_records(prefix, 200).data) for prefix in "AB")
    with pytest.raises(InvalidSchema, match="takes over 10000 steps"):
        check_evolution(new, [old], "BACKWARD")
