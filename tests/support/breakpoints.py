"""The test's end of `failpoints/metadata_breakpoints.py`."""

import json

import pytest

from tests.support import failpoints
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
    return enable_breakpoints(tmp_path_factory, monkeypatch)


def enable_breakpoints(tmp_path_factory, monkeypatch):
    """For brokers that are started afterwards."""
    folder = tmp_path_factory.mktemp("breakpoints")
    failpoints.enable(monkeypatch, metadata_breakpoints=folder)
    return Breakpoints(folder)
