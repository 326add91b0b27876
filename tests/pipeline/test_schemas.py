"""Each kind of schema as columns, across its versions."""

import base64
import io
import json
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pulsar.schema as ps
import pytest
from google.protobuf import descriptor_pb2, struct_pb2, timestamp_pb2

from tests.pipeline.sites import BATCHED
from turnout.errors import TurnoutError
from turnout.pipeline.connector.rows import METADATA
from turnout.pipeline.decoding.protobuf_types import message_class

NOON = datetime(2024, 2, 29, 12, tzinfo=UTC)


def values(site, **options):
    return site.table(**options).drop_columns(METADATA.names).to_pylist()


def upload(site, kind, schema="", **properties):
    body = {"type": kind, "schema": schema if isinstance(schema, str) else json.dumps(schema), "properties": properties}
    version = site.admin.post(f"/schemas/{site.namespace}/t/schema", body)["version"]["version"]
    return {"schema_version": struct.pack(">q", version)}


def record(name="R", **fields):
    described = [
        {"name": n} | (t if isinstance(t, dict) and "default" in t else {"type": t}) for n, t in fields.items()
    ]
    return {"type": "record", "name": name, "fields": described}


def avro(schema, value):
    fastavro.schemaless_writer(buffer := io.BytesIO(), fastavro.parse_schema(schema), value)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("kind", "payload", "value"),
    [
        ("STRING", "grüß".encode(), "grüß"),
        ("BOOLEAN", b"\1", True),
        ("INT8", b"\xff", -1),
        ("INT16", b"\1\0", 256),
        ("INT32", struct.pack(">i", -70_000), -70_000),
        ("INT64", struct.pack(">q", 2**40), 2**40),
        ("FLOAT", struct.pack(">f", 1.5), 1.5),
        ("DOUBLE", struct.pack(">d", 0.1), 0.1),
        ("DATE", struct.pack(">q", 1_709_208_000_000), date(2024, 2, 29)),
        ("TIMESTAMP", struct.pack(">q", 1_709_208_000_000), NOON),
        ("INSTANT", struct.pack(">qi", 1_709_208_000, 5000), NOON.replace(microsecond=5)),
        ("LOCAL_DATE", struct.pack(">q", 19_782), date(2024, 2, 29)),
        ("LOCAL_DATE_TIME", struct.pack(">qq", 19_782, 12 * 3600 * 10**9), NOON.replace(tzinfo=None)),
    ],
)
def test_a_primitive_is_the_column_value(site, kind, payload, value):
    version = upload(site, kind)
    site.plant([(payload, version), (b"", version | {"value_is_null": True})])
    assert values(site) == [{"value": value}, {"value": None}]


@pytest.mark.parametrize("wrap", [ps.AvroSchema, ps.JsonSchema])
def test_older_versions_are_read_into_the_latest_columns(site, wrap):
    class Address(ps.Record):
        city = ps.String()

    first = type("Order", (ps.Record,), {"id": ps.Long(), "gone": ps.String(required_default=True), "to": Address()})
    added = {"id": ps.Long(), "to": Address(), "tags": ps.Array(ps.String(), required_default=True)}
    second = type("Order", (ps.Record,), added)
    site.produce([first(id=1, gone="x", to=Address(city="Oslo"))], schema=wrap(first), **BATCHED)
    site.produce([second(id=2, to=Address(city="Rome"), tags=["a", "b"])], schema=wrap(second))
    site.produce([first(id=3, to=Address())], schema=wrap(first))
    assert values(site) == [
        {"id": 1, "to": {"city": "Oslo"}, "tags": None},
        {"id": 2, "to": {"city": "Rome"}, "tags": ["a", "b"]},
        {"id": 3, "to": {"city": None}, "tags": None},
    ]


def test_defaults_aliases_and_promotions_apply_to_older_messages(site):
    site.admin.put(f"/namespaces/{site.namespace}/schemaCompatibilityStrategy", "BACKWARD")
    old = record(n="int", was="string")
    renamed = {"type": "string", "aliases": ["was"], "default": ""}
    site.plant([(avro(old, {"n": 7, "was": "kept"}), upload(site, "AVRO", old))])
    upload(site, "AVRO", record(n="double", now=renamed, size={"type": "int", "default": 3}))
    assert values(site) == [{"n": 7.0, "now": "kept", "size": 3}]


def test_avros_logical_union_and_recursive_types(site):
    schema = record(
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        colour={"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]},
        also=["null", "Colour"],
        either=["null", "string", "long"],
        counts={"type": "map", "values": "int"},
        chain=record("Link", next=["null", "Link"]),
    )
    plain = {"day": NOON.date(), "at": NOON, "price": Decimal("-12.50"), "colour": "BLUE", "also": "RED"}
    given = plain | {"either": 5, "counts": {"a": 1}, "chain": {"next": {"next": None}}}
    site.plant([(avro(schema, given), upload(site, "AVRO", schema))])
    nested = {"either": {"member0": None, "member1": 5}, "counts": [("a", 1)], "chain": {"next": '{"next": null}'}}
    assert values(site) == [plain | nested]


@pytest.mark.parametrize("encoding", ["INLINE", "SEPARATED"])
def test_key_value_gives_both_halves(site, encoding):
    key, old, new = (
        record("K", id="int"),
        record("V", a="string"),
        record("V", a="string", b={"type": "int", "default": 9}),
    )
    kinds = {"key.schema.type": "AVRO", "value.schema.type": "AVRO", "kv.encoding.type": encoding}

    def message(value_schema, number, value):
        version = upload(site, "KEY_VALUE", {"key": key, "value": value_schema}, **kinds)
        halves = avro(key, {"id": number}), value and avro(value_schema, value)
        if encoding == "INLINE":
            return b"".join(struct.pack(">i", len(half) if half else -1) + (half or b"") for half in halves), version
        separate = {"key": base64.b64encode(halves[0]), "key_is_base64": True, "value_is_null": not value}
        return halves[1] or b"", version | separate

    site.plant([message(old, 1, {"a": "x"}), message(new, 2, {"a": "y", "b": 1}), message(new, 3, None)])
    assert values(site) == [
        {"key": {"id": 1}, "value": {"a": "x", "b": 9}},
        {"key": {"id": 2}, "value": {"a": "y", "b": 1}},
        {"key": {"id": 3}, "value": None},
    ]


def native(fields):
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    others = [
        descriptor_pb2.FileDescriptorProto.FromString(m.DESCRIPTOR.serialized_pb) for m in (timestamp_pb2, struct_pb2)
    ]
    file.dependency.extend(other.name for other in others)
    message = file.message_type.add(name="Order")
    for number, (name, details) in enumerate(fields.items(), 1):
        message.field.add(name=name, number=number, **details)
    files = descriptor_pb2.FileDescriptorSet(file=[file, *others]).SerializeToString()
    return {"fileDescriptorSet": base64.b64encode(files).decode(), "rootMessageTypeName": "shop.Order"}


def test_native_protobuf_is_spread_into_columns(site):
    first = {"id": {"type": "TYPE_UINT64"}, "items": {"type": "TYPE_STRING", "label": "LABEL_REPEATED"}}
    second = first | {
        "at": {"type": "TYPE_MESSAGE", "type_name": ".google.protobuf.Timestamp"},
        "parent": {"type": "TYPE_MESSAGE", "type_name": ".shop.Order"},
        "extra": {"type": "TYPE_MESSAGE", "type_name": ".google.protobuf.Struct"},
    }
    old, new = (message_class(json.dumps(native(fields)).encode()) for fields in (first, second))
    newer = new(id=2, at={"seconds": int(NOON.timestamp())}, parent={"id": 1})
    newer.extra.fields["k"].null_value = 0
    site.plant(
        [
            (old(id=2**64 - 1, items=["a"]).SerializeToString(), upload(site, "PROTOBUF_NATIVE", native(first))),
            (newer.SerializeToString(), upload(site, "PROTOBUF_NATIVE", native(second))),
        ]
    )
    one, two = values(site)
    assert one == {"id": 2**64 - 1, "items": ["a"], "at": None, "parent": None, "extra": None}
    assert (two["at"], two["parent"]) == (NOON, b"\x08\x01")
    assert dict(two["extra"]["fields"])["k"]["null_value"] == "NULL_VALUE"


@pytest.mark.parametrize("bad", [b"{", b'{"n": "text"}', b"[1]", b'{"n": 1e99}'])
def test_a_value_that_defies_its_schema_is_named_or_nulled_or_read_raw(site, bad):
    version = upload(site, "JSON", record(n="int"))
    site.plant([(b'{"n": 1}', version), (bad, version), (b'{"n": 3}', {})])
    with pytest.raises(TurnoutError, match=f"entry {site.layout().held.part(1).first} .*Set mode to PERMISSIVE"):
        site.table()
    assert site.column("n", mode="permissive") == [1, None, 3]
    assert site.column(allowDifferentTopicSchemas=True)[1] == bad


def test_topics_with_different_schemas_are_read_together_only_as_bytes(site):
    site.produce(["text"], "a", schema=ps.StringSchema())
    site.produce([b"raw"], "b")
    with pytest.raises(TurnoutError, match="have different schemas"):
        site.table(None, topicsPattern=site.name(".*"))
    assert site.column(topic=None, topicsPattern=site.name(".*"), allowDifferentTopicSchemas=True) == [b"text", b"raw"]
