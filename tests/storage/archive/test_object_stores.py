"""What every object store must do, and what is said when one does not."""

import asyncio
import os
import socket
import stat

import pytest

from tests.storage.archive.ledgers import entries_of, read_all, write
from tests.support.object_stores import STORES, s3_variables
from tests.support.scripted_http import scripted_http
from turnout.errors import StorageError
from turnout.model.archives import ArchiveKind
from turnout.runtime import disk
from turnout.storage.archive import cloud
from turnout.storage.archive.object_store import MemoryObjectStore, NoSuchObject, ObjectExists
from turnout.storage.archive.store import ArchiveStorage, probe_objects
from turnout.storage.backends import open_objects
from turnout.storage.ledger_storage import StorageAccessDenied


@pytest.fixture(params=["memory", *STORES])
async def store(request, new_store):
    if request.param == "memory":
        return MemoryObjectStore("memory://vault", {})
    return await open_objects(new_store(request.param).url)


async def test_objects_are_written_read_by_range_listed_and_deleted(store):
    for key in ("a/1/x", "a/1/y", "a/12/x"):
        await store.put(key, b"0123456789")
    await store.put("a/1/y", b"new")
    with pytest.raises(ObjectExists):
        await store.put("a/1/x", b"other", only_if_absent=True)
    spans = (None, (2, 5), (8, 20), (10, 20), (15, 20))
    assert [bytes(await store.get("a/1/x", span)) for span in spans] == [b"0123456789", b"234", b"89", b"", b""]
    assert await store.sizes("a/1") == {"a/1/x": 10, "a/1/y": 3}
    await store.delete(["a/1/missing", "a/1/x", "a/1/y"])
    await store.delete([])
    assert (await store.sizes("a"), await store.sizes("b")) == ({"a/12/x": 10}, {})
    for span in (None, (0, 1)):
        with pytest.raises(NoSuchObject, match="a/1/x is missing"):
            await store.get("a/1/x", span)


async def test_a_ledger_of_several_segments_comes_back_and_leaves_nothing_when_deleted(store):
    await probe_objects(store, ArchiveKind.ARCHIVE)
    archive, entries = await ArchiveStorage.open(store, ArchiveKind.ARCHIVE, may_create=True), entries_of(200, 100_000)
    await write(archive, 7, entries)
    assert await read_all(archive, 7, 200) == entries
    assert (await archive.check_objects(7, (await archive.stored_sizes())[7])).entries == 200
    await archive.delete(7)
    assert list(await store.sizes("archive")) == ["archive/identity"]


async def test_a_file_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    store, synced = await open_objects(tmp_path.as_uri()), []
    (path := tmp_path / "a" / "x").parent.mkdir()
    monkeypatch.setattr(disk, "sync", lambda file: synced.append((os.fstat(file)[stat.ST_SIZE], path.exists())))
    monkeypatch.setattr(disk, "sync_folder", lambda folder: synced.append((folder, os.listdir(folder))))
    await store.put("a/x", b"whole", only_if_absent=True)
    assert synced == [(5, False), (path.parent, ["x"])]


async def test_a_folder_that_has_gone_is_not_made_anew(tmp_path):
    store = await open_objects((folder := tmp_path / "mounted").as_uri(), may_create=True)
    folder.rmdir()
    with pytest.raises(StorageError, match="No such file"):
        await store.put("a/x", b"")
    with pytest.raises(StorageError, match="no such folder"):
        await open_objects(folder.as_uri())


@pytest.fixture
def environment(monkeypatch):
    def use(**variables):
        for name, value in (s3_variables() | variables).items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)

    return use


@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (403, "SignatureDoesNotMatch", StorageAccessDenied, "refuses access .HTTP 403 SignatureDoesNotMatch"),
        (404, "NoSuchBucket", StorageAccessDenied, "the bucket does not exist"),
        (400, "ExpiredToken", StorageError, "answers HTTP 400 ExpiredToken"),
    ],
)
async def test_a_refusal_is_named_without_the_secrets_that_the_store_quotes(environment, status, code, kind, words):
    reply = f"<Error><Code>{code}</Code><CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>"
    with scripted_http((status, reply.encode())) as server:
        environment(AWS_ENDPOINT_URL=server.url, AWS_SESSION_TOKEN="hunter2")
        with pytest.raises(kind, match=f"cannot read s3://vault/east/a: .*{words}") as refusal:
            await (await open_objects("s3://vault/east")).get("a")
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__suppress_context__


async def test_a_throttled_request_is_repeated(environment):
    slow_down = (503, b"<Error><Code>SlowDown</Code></Error>")
    with scripted_http(slow_down, slow_down, (200, b"data", {"Content-Length": "4"})) as server:
        environment(AWS_ENDPOINT_URL=server.url)
        assert await (await open_objects("s3://vault")).get("a") == b"data"


async def test_missing_credentials_are_told_from_wrong_ones(environment):
    with scripted_http((403, b"")) as service:
        environment(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_METADATA_ENDPOINT=service.url)
        with pytest.raises(StorageAccessDenied, match="environment has no credentials"):
            await (await open_objects("s3://vault")).get("a")
    assert [each.path for each in service.requests] == ["/latest/api/token"]


async def test_an_endpoint_without_tls_must_be_allowed(environment):
    environment(AWS_ALLOW_HTTP=None)
    with pytest.raises(StorageAccessDenied, match="set AWS_ALLOW_HTTP=true"):
        await (await open_objects("s3://vault")).get("a")


async def test_after_one_caller_has_given_up_on_a_silent_store_the_next_does_not_wait(environment, monkeypatch):
    monkeypatch.setattr(cloud, "_SILENCE_S", 0.05)
    monkeypatch.setattr(cloud, "_FAIL_FAST_S", 600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{silent.getsockname()[1]}")
        store = await open_objects("s3://vault")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1):
                await store.get("a")
        with pytest.raises(StorageError, match="s3://vault/b: the object store does not answer"):
            await store.get("b")
