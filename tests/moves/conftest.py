import shutil

import pytest

from tests.support.breakpoints import breakpoints
from turnout.net.urls import local_url

__all__ = ["breakpoints"]


class Folders:
    """Storage clusters on files. `settings` makes the one named `default` a cluster's first."""

    def __init__(self, root):
        self._root = root
        self.settings = {"bookkeeperMetadataServiceUri": self.uri("default")}

    def folder(self, name):
        return self._root / name

    def uri(self, name):
        return local_url(self.folder(name), "file")

    def destroy(self, name):
        shutil.rmtree(self.folder(name))


@pytest.fixture
def folders(tmp_path_factory):
    return Folders(tmp_path_factory.mktemp("storage"))
