import pytest

from tests.storage.files_backend import FilesBackend


@pytest.fixture
def unopened_backend(tmp_path):
    return FilesBackend(tmp_path)


@pytest.fixture
def quorum():
    return FilesBackend.quorum
