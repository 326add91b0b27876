from turnout.protocol.pb.stored_pb2 import SchemaVersion
from turnout.schemas.definition import Schema, find_by_hash, note_type

ORDER, TEXT = Schema("AVRO", b'{"name": "Order"}'), Schema("STRING", b"")


def listed(*schemas, by_pulsar=False):
    versions = [SchemaVersion(version=n, hash=(each or TEXT).hash) for n, each in enumerate(schemas)]
    for item, schema in zip([] if by_pulsar else versions, schemas, strict=False):
        note_type(item, schema)
    return versions


def find(versions, schema, out_of_reach=True):
    return find_by_hash(versions, schema, lambda _: out_of_reach)


def test_the_type_must_match_as_well_as_the_hash():
    wanted = (TEXT, ORDER, Schema("INT64", b""), Schema("JSON", ORDER.data))
    assert [find(listed(TEXT, ORDER), each) for each in wanted] == [0, 1, None, None]


def test_a_deleted_schema_is_not_found():
    assert [find(listed(ORDER, None), each) for each in (ORDER, TEXT)] == [None, None]
    assert find(listed(ORDER, None, ORDER), ORDER) == 2
    assert find(listed(ORDER, None, by_pulsar=True), ORDER) is None
    assert find([*listed(ORDER, by_pulsar=True), SchemaVersion(version=1, hash=b"")], ORDER) is None


def test_a_version_from_pulsar_goes_by_its_hash_only_when_it_cannot_be_read():
    versions = listed(ORDER, by_pulsar=True)
    assert (find(versions, ORDER), find(versions, ORDER, out_of_reach=False)) == (0, None)
