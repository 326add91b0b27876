import pytest

from tests.support.faults import InjectedFaults


@pytest.fixture(scope="module")
def injected(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield InjectedFaults(monkeypatch, tmp_path_factory.mktemp("faults"))
