"""Schemas that describe nothing: raw bytes, those of an external registry, and those of a type that is not known."""

import pytest

from tests.schemas import cases
from tests.schemas.cases import Given
from tests.support import failpoints
from tests.support.messaging import publish
from tests.support.refusals import refusal
from turnout.pipeline.audit.digest_records import schema_digest
from turnout.protocol.pb import wire_pb2 as wire
from turnout.schemas.definition import Schema
from turnout.testing import standalone

FIRST = bytes(8)


@pytest.mark.parametrize("given", [Given("NONE"), Given("EXTERNAL", "urn:orders")], ids=lambda given: given.type)
def test_a_producer_gets_a_version_by_which_a_consumer_finds_the_schema(cluster, connect, topic, given):
    """NONE is what Go's `BytesSchema` sends."""
    if given.type == "EXTERNAL":
        cluster.admin.post(f"/schemas/public/default/{topic}/schema", given.as_upload())
    assert connect().produce(topic, schema=given.on_the_wire()).schema_version == FIRST
    found = connect().ask("get_schema", "get_schema_response", topic=topic, version=FIRST).schema
    assert (found.type, found.data) == (cases.WIRE_TYPES[given.type], given.data)
    assert cluster.admin.get(f"/schemas/public/default/{topic}/schema")["type"] == given.type


def test_a_consumer_of_raw_bytes_may_read_messages_that_have_no_schema(client, connect, topic):
    publish(client, topic, ["raw"])
    assert connect().subscribe(topic, schema=Given("NONE").on_the_wire()).take(1)[0].text == "raw"


def test_an_audit_takes_raw_bytes_for_no_schema():
    assert schema_digest(Schema("NONE", b"")) == 0 != schema_digest(Schema("STRING", b""))


def test_a_consumer_that_takes_any_schema_does_not_keep_another_from_bringing_the_first(cluster, connect, topic):
    connect().subscribe(topic, subscription="any", schema=wire.Schema(name="", data=b"", type=21))
    connect().subscribe(topic, schema=Given("STRING").on_the_wire())
    assert cluster.admin.get(f"/schemas/public/default/{topic}/schema")["type"] == "STRING"


def test_a_stored_schema_of_an_unknown_type_is_shown_as_raw_bytes_and_can_be_deleted(monkeypatch):
    path, text = "/schemas/public/default/later", Given("STRING").as_upload()
    failpoints.enable(monkeypatch, unknown_schema_type=99)
    with standalone() as cluster:
        cluster.admin.post(f"{path}/schema", Given("JSON", '"int"').as_upload())
        monkeypatch.undo()
        cluster.restart()
        shown = cluster.admin.get(f"{path}/schema")
        assert (shown["type"], shown["data"]) == ("NONE", '"int"')
        assert cluster.admin.get(f"{path}/schemas") == {"getSchemaResponses": [shown]}
        assert "exists schema type UNKNOWN_99" in refusal(cluster.admin.post, f"{path}/schema", text).reason
        cluster.admin.delete(f"{path}/schema")
        assert cluster.admin.post(f"{path}/schema", text) == {"version": {"version": 2}}


def test_metadata_lists_tombstones_and_a_forced_deletion_erases_them(cluster, topic):
    path = f"/schemas/public/default/{topic}"
    cluster.admin.post(f"{path}/schema", Given("STRING").as_upload())
    cluster.admin.delete(f"{path}/schema")
    metadata = cluster.admin.get(f"{path}/metadata")
    assert ([each["version"] for each in metadata["index"]], metadata["info"]) == ([0, 1], metadata["index"][1])
    cluster.admin.delete(f"{path}/schema", force=True)
    assert cluster.admin.get(f"{path}/metadata") is None
    assert cluster.admin.delete(f"{path}/schema", force=True) == {"version": -1}
