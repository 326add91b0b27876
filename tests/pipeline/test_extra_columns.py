"""The columns that a read has only on request, and tombstones."""

import pulsar.schema as ps
import pyarrow as pa
import pytest

from tests.pipeline.sinks import write_table
from tests.pipeline.sites import BATCHED
from tests.pipeline.test_schemas import record, upload, values
from turnout.errors import TurnoutError
from turnout.pipeline.connector.options import Options
from turnout.pipeline.connector.rows import EXTRA_COLUMNS, METADATA
from turnout.pipeline.connector.selection import Selection
from turnout.pipeline.connector.source import BatchReader
from turnout.testing import wait_until

ONE = {"AVRO": b"\2\2", "JSON": b'{"n":1}'}


def plant_changes(site, kind):
    version = upload(site, kind, record(n=["null", "int"]))
    of_java, of_python = {"key": b"b", "value_is_null": True}, {"key": b"c"}
    all_null = b"\0" if kind == "AVRO" else b"{}"
    changes = [(ONE[kind], {"key": b"a"}), (b"", of_java), (b"", of_python), (all_null, {"key": b"d"})]
    site.plant([(payload, fields | version) for payload, fields in changes])


@pytest.mark.parametrize("kind", ["AVRO", "JSON"])
def test_tombstones_are_told_from_null_fields_and_are_written_back_as_tombstones(site, kind):
    plant_changes(site, kind)
    table = site.table(extraColumns="__tombstone")
    assert table.column_names == ["n", *METADATA.names, "__tombstone"]
    assert table["n"].to_pylist() == [1, None, None, None]
    assert table["__tombstone"].to_pylist() == [False, True, True, False]
    write_table(site, table, "copy", schemaType=kind)
    site.admin.put(f"{site.path('copy')}/compaction")
    wait_until(lambda: site.admin.get(f"{site.path('copy')}/compaction")["status"] == "SUCCESS")
    assert [each.partition_key() for each in site.messages("copy", is_read_compacted=True)] == ["a", "d"]


@pytest.mark.parametrize(("topic", "columns"), [("t", ["n", "__key"]), ("copy", ["n", "__key", "__messageId"])])
def test_a_row_that_may_be_a_tombstone_is_not_written_as_a_live_record(site, topic, columns):
    plant_changes(site, "AVRO")
    with pytest.raises(TurnoutError, match=r"may stand for a tombstone\. Add the column __tombstone"):
        write_table(site, site.table().select(columns), topic, schemaType="AVRO")


def test_keys_alone_can_be_deleted(site):
    plant_changes(site, "AVRO")
    write_table(site, pa.table({"__key": ["a"], "__tombstone": [True]}))
    assert values(site, columns=f"__tombstone,__rawValue,{','.join(METADATA.names)}")[-1] == {
        "__tombstone": True,
        "__rawValue": None,
    }
    with pytest.raises(TurnoutError, match="no column for its value"):
        write_table(site, pa.table({"__key": ["a"], "__tombstone": [False]}))


def test_an_empty_string_is_kept_though_compaction_would_take_it_for_a_deletion(site):
    site.produce([("", {"partition_key": "k"}), ""], schema=ps.StringSchema())
    assert values(site, extraColumns="__tombstone") == [
        {"value": "", "__tombstone": True},
        {"value": "", "__tombstone": False},
    ]


def test_the_producer_the_sequence_id_the_version_and_the_raw_value(site):
    site.produce(["a", "b"], schema=ps.StringSchema(), producer_name="till", initial_sequence_id=6, **BATCHED)
    site.produce([(b"c", {"sequence_id": 40})], producer_name="script")
    found = values(site, extraColumns=", ".join(EXTRA_COLUMNS.names))
    assert [tuple(row.values()) for row in found] == [
        ("a", False, b"a", None, "till", 7, 0),
        ("b", False, b"b", None, "till", 8, 0),
        ("c", False, b"c", None, "script", 40, None),
    ]


def test_with_the_error_column_a_read_goes_on_past_anything(site):
    version = upload(site, "JSON", record(n="int"))
    bad = [
        (b"{", version),
        (b"junk" * 9, {"batch_size": 3}),
        (b"junk", {"compression": 3, "uncompressed_size": 99}),
        (b"secret", {"encryption_keys": [b"key"]}),
        (ONE["JSON"], {"schema_version": bytes(7) + b"\x09"}),
    ]
    site.plant([each for one in bad for each in (one, (ONE["JSON"], version))])
    table = site.table(extraColumns="__decodeError,__rawValue")
    assert table["n"].to_pylist() == [None, 1] * 5
    assert table["__rawValue"].to_pylist()[::2] == [payload for payload, _ in bad]
    reasons = table["__decodeError"].to_pylist()
    assert reasons[1::2] == [None] * 5
    for reason, part in zip(
        reasons[::2], ["not JSON", "not a batch", "not decompress", "encrypted", "version 9"], strict=True
    ):
        assert part in reason
    with pytest.raises(TurnoutError, match="Leave out the rows that have a __decodeError"):
        write_table(site, table, "copy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extraColumns": "tombstone"}, "It takes: __tombstone, __rawValue"),
        ({"extraColumns": "__decodeError", "mode": "failfast"}, "with mode FAILFAST it stops there"),
        ({"jsonAliases": "n"}, "must be FIELD=KEY"),
        ({"jsonAliases": "m=n"}, "names the field 'm'"),
        ({"jsonBytes": "hex"}, "one of auto, base64, text"),
    ],
)
def test_a_wrong_option_is_refused(site, options, message):
    plant_changes(site, "JSON")
    with pytest.raises(TurnoutError, match=message):
        site.table(**options)


def test_a_value_that_does_not_fit_the_users_own_schema_is_named(site):
    version = upload(site, "JSON", record(n="long"))
    site.plant([(b'{"n":1}', version), (b'{"n":300}', version)])

    def read(kind):
        reader = BatchReader(Selection(Options(site.options(), "a batch read")), pa.schema({"n": kind}))
        return [batch["n"].to_pylist() for task in reader.partitions() for batch in reader.read(task)]

    assert read(pa.int16()) == [[1, 300]]
    with pytest.raises(TurnoutError, match=f"entry {site.layout().end} of .*the field 'n' holds 300"):
        read(pa.int8())
    with pytest.raises(TurnoutError, match="the column 'n' is int64, and cannot be read as list"):
        read(pa.list_(pa.int64()))
