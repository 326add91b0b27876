from contextlib import ExitStack

import pytest

from tests.moves.switch.sites import BookieSite, FileSite
from tests.support import failpoints
from turnout.testing import wait_until


class Faults:
    """The names are in `tests/support/failpoints/switch_faults.py`."""

    def __init__(self, folder):
        self._folder = folder

    def begin(self, *names):
        for name in names:
            (self._folder / name).touch()

    def wait_until_reached(self, name):
        wait_until((self._folder / f"{name}.reached").exists, 300, f"a broker to be held {name}")

    def end(self, name):
        (self._folder / name).unlink()
        (self._folder / f"{name}.reached").unlink(missing_ok=True)


@pytest.fixture
def faults(breakpoints, tmp_path_factory, monkeypatch):
    """For brokers that are started afterwards."""
    failpoints.enable(monkeypatch, switch_faults=(folder := tmp_path_factory.mktemp("faults")))
    return Faults(folder)


@pytest.fixture(params=["files", pytest.param("bookies", marks=[pytest.mark.jvm, pytest.mark.soak])])
def site(request, faults, tmp_path):
    """Storage clusters named `default`, `ssd` and `nvme`, of one kind."""
    if request.param == "files":
        yield FileSite(request.getfixturevalue("folders"), faults)
        return
    settings, *shared = map(request.getfixturevalue, ("bookkeeper_settings", "bookies", "other_bookies"))
    with ExitStack() as exits:
        yield BookieSite(settings, *shared, tmp_path, exits)
