"""The storage clusters that the contract suite runs against.

A backend is one cluster, which tests may share as long as they run one at a time. It has:

- `quorum`: one that the cluster can serve.
- `await open()`: a new client.
- `await close()`: closes every client, including those that a test has closed already.
"""

import pytest

from tests.storage.bookkeeper_backend import BookKeeperBackend
from tests.storage.files_backend import FilesBackend
from tests.storage.memory_backend import MemoryBackend
from turnout.storage.ledger_storage import Quorum


@pytest.fixture
def files_backend(tmp_path):
    return FilesBackend(tmp_path)


@pytest.fixture
def bookkeeper_backend(bookies):
    return BookKeeperBackend(bookies, Quorum(2, 2, 2))


@pytest.fixture
def striped_backend(bookies):
    return BookKeeperBackend(bookies, Quorum(3, 2, 1))


@pytest.fixture
def memory_backend():
    return MemoryBackend()


@pytest.fixture(
    params=["files", "memory", *(pytest.param(name, marks=pytest.mark.jvm) for name in ("bookkeeper", "striped"))]
)
def unopened_backend(request):
    return request.getfixturevalue(f"{request.param}_backend")


@pytest.fixture
async def backend(unopened_backend):
    yield unopened_backend
    await unopened_backend.close()


@pytest.fixture
async def storage(backend):
    return await backend.open()


@pytest.fixture
async def other(backend):
    return await backend.open()
