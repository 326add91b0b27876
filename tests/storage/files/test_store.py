import os
import threading

import psutil
import pytest

from tests.storage.ledger_steps import in_groups, read_all, send, start
from turnout.errors import StorageError
from turnout.storage.files.store import FileStorage


async def test_a_store_is_created_only_on_request(tmp_path):
    with pytest.raises(StorageError, match="there is no ledger store in"):
        await FileStorage.open(tmp_path / "absent", may_create=False)
    assert os.listdir(tmp_path) == []


async def test_a_folder_of_other_files_is_not_made_a_store(tmp_path):
    (tmp_path / "ledgers.txt").touch()
    with pytest.raises(StorageError, match="holds other files"):
        await FileStorage.open(tmp_path, may_create=True)
    assert os.listdir(tmp_path) == ["ledgers.txt"]


async def test_a_file_in_the_folders_place_is_a_storage_error(backend):
    backend.folder.touch()
    with pytest.raises(StorageError, match=f"cannot use {backend.folder}"):
        await backend.open()


async def test_identity_belongs_to_the_store_and_not_to_its_path(backend, storage):
    await storage.close()
    moved = backend.folder.rename(backend.folder.with_name("moved"))
    assert (await backend.open()).identity != storage.identity
    backend.folder = moved
    assert (await backend.open()).identity == storage.identity


@pytest.mark.parametrize("ledger_id", ["../../precious", "../../new", -1, 2**63])
async def test_only_a_ledger_id_can_name_a_file(backend, storage, quorum, tmp_path, ledger_id):
    (tmp_path / "precious").touch()
    for attempt in (
        lambda: storage.create(ledger_id, {}, quorum),
        lambda: storage.create_copy(ledger_id, {}, quorum),
        lambda: storage.read(ledger_id, 0, 0, 1),
        lambda: storage.delete(ledger_id),
    ):
        with pytest.raises(StorageError, match="is not a ledger id"):
            await attempt()
    assert sorted(os.listdir(tmp_path)) == ["precious", "store"]
    assert os.listdir(backend.folder / "ledgers") == []


async def test_a_ledger_with_a_writer_cannot_be_filled(storage, quorum):
    ledger_id, _ = await start(storage, quorum, [b"mine"])
    with pytest.raises(StorageError, match="has a writer"):
        await storage.write_copy(ledger_id, in_groups([b"theirs"], 1))
    assert await read_all(storage, ledger_id) == [b"mine"]


async def test_another_clients_open_ledger_must_be_recovered_before_it_is_read(storage, other, quorum):
    ledger_id, _ = await start(storage, quorum, [b"one"])
    with pytest.raises(StorageError, match="must be recovered"):
        await other.read(ledger_id, 0, 0, 1000)


async def test_a_ledger_that_its_own_client_deleted_gets_no_receipt(storage, quorum):
    ledger_id, writer = await start(storage, quorum, [b"one"])
    await storage.delete(ledger_id)
    assert isinstance(await send(writer, [b"two"]), StorageError)


async def test_closing_answers_appends_in_flight_and_gives_back_files_and_threads(backend, quorum):
    def own_threads():
        return {thread for thread in threading.enumerate() if thread.name.startswith(("journal", "metadata", "ledger"))}

    before = own_threads()
    storage = await backend.open()
    ledgers = [await start(storage, quorum, [b"one"]) for _ in range(20)]
    outcomes = [send(writer, [b"two"]) for _, writer in ledgers]
    await storage.close()
    assert [outcome.result() for outcome in outcomes] == [None] * 20
    assert own_threads() <= before
    assert [file for file in psutil.Process().open_files() if file.path.startswith(str(backend.folder))] == []
    with pytest.raises(StorageError, match="closed"):
        await storage.create(1000, {}, quorum)
    assert os.listdir(backend.folder / "journals") == []
