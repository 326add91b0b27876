import json
import os
import shutil
from pathlib import Path

import pytest

from turnout.net.urls import local_url
from turnout.testing import wait_until


class Breakpoints:
    def __init__(self, folder):
        self._folder = folder

    def hold_after(self, path, text):
        """The next write of `text` to a record under `path` happens, but its writer does not hear back."""
        (self._folder / "draft").write_text(json.dumps({"path": path, "text": text}))
        (self._folder / "draft").rename(self._folder / "set")

    def hold_after_deleting(self, path):
        self.hold_after(path, None)

    def wait_until_held(self):
        wait_until((self._folder / "hit").exists, 300)

    def release(self):
        (self._folder / "hit").unlink()


@pytest.fixture
def breakpoints(tmp_path_factory, monkeypatch):
    return plant_breakpoints(tmp_path_factory, monkeypatch)


def plant_breakpoints(tmp_path_factory, monkeypatch):
    """For brokers that are started afterwards."""
    folder = tmp_path_factory.mktemp("breakpoints")
    monkeypatch.setenv("BREAKPOINTS", str(folder))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("planted")), prepend=os.pathsep)
    return Breakpoints(folder)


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
