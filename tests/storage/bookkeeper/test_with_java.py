"""BookKeeper's own client and Turnout's, on each other's ledgers."""

import pytest

from tests.storage.bookkeeper.steps import ensemble_of, metadata_of
from tests.storage.ledger_steps import append, in_groups, numbered, read_all, send, start
from tests.support.jvm.java_client import JavaError
from turnout.storage.ledger_storage import Fenced, Quorum

pytestmark = pytest.mark.jvm
QUORUMS = pytest.mark.parametrize("quorum", [Quorum(2, 2, 2), Quorum(3, 2, 2), Quorum(3, 3, 2)], ids=str)
ENTRIES = [*numbered(20), b"", bytes(range(256)) * 300, *numbered(5, first=20)]
WHOLE = (sum(map(len, ENTRIES)), ENTRIES)


@QUORUMS
async def test_java_reads_a_ledger_that_we_wrote(storage, java, quorum):
    writer = await storage.create(ledger_id := await storage.allocate_id(), {"component": b"\x00\xff"}, quorum)
    await append(writer, ENTRIES)
    await writer.seal()
    assert java.read(ledger_id) == WHOLE
    assert java.labels(ledger_id) == {"component": b"\x00\xff"}


@pytest.mark.parametrize(("component", "digest"), [(b"managed-ledger", "CRC32C"), (b"compacted-ledger", "CRC32")])
async def test_java_reads_a_copy_under_a_long_id_that_we_chose(storage, other, java, component, digest):
    reserved = await storage.advance_ids(await storage.next_id() + 1)
    await storage.create_copy(ledger_id := reserved[-1], {"component": component}, Quorum(3, 2, 2))
    await other.write_copy(ledger_id, in_groups(ENTRIES, 4))
    assert java.read(ledger_id, digest) == WHOLE
    assert java.labels(ledger_id, digest) == {"component": component}


@QUORUMS
async def test_java_fences_and_recovers_a_ledger_that_we_left_open(storage, java, quorum):
    ledger_id, writer = await start(storage, quorum, ENTRIES[:10], ENTRIES[10:])
    assert java.read(ledger_id) == WHOLE
    assert isinstance(await send(writer, [b"late"]), Fenced)
    assert (await writer.seal()).entries == len(ENTRIES)


@pytest.mark.parametrize("digest", ["CRC32C", "CRC32", "MAC", "DUMMY"])
async def test_we_read_a_ledger_that_java_wrote_with_any_digest_and_a_password(storage, java, digest):
    java.add(ledger_id := java.create(Quorum(2, 2, 2), digest, b"secret"), ENTRIES)
    java.close(ledger_id)
    described = await storage.describe(ledger_id)
    assert (described.size_bytes, await read_all(storage, ledger_id)) == WHOLE
    assert described.metadata == {"application": b"java"}


@QUORUMS
async def test_we_fence_and_recover_a_ledger_that_java_left_open(storage, java, quorum):
    java.add(ledger_id := java.create(quorum, "MAC", b"secret"), ENTRIES)
    assert await read_all(storage, ledger_id) == ENTRIES
    with pytest.raises(JavaError, match="Fenced"):
        java.add(ledger_id, [b"late"])
    assert java.read(ledger_id, "MAC", b"secret") == WHOLE


async def test_java_reads_a_ledger_across_the_replacement_of_a_killed_bookie(storage, bookies, java):
    ledger_id, writer = await start(storage, Quorum(2, 2, 2), ENTRIES[:10])
    bookies.bookie((await ensemble_of(storage, ledger_id))[0]).kill()
    await append(writer, ENTRIES[10:])
    await writer.seal()
    assert [segment.first for segment in (await metadata_of(storage, ledger_id)).segments] == [0, 10]
    assert java.read(ledger_id) == WHOLE
