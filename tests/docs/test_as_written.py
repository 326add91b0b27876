"""The README and the runbooks, followed as a new user would, with only the wheel installed."""

import contextlib

import pytest

from tests.docs.installs import BARE, FALLBACK_WARNING, build_wheel, copy_checkout, install
from tests.docs.pages import README, RUNBOOKS, blocks, commands
from tests.docs.terminal import Terminal

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", params=["borrowed libraries", pytest.param("whole install", marks=pytest.mark.soak)])
def is_borrowing(request):
    return request.param == "borrowed libraries"


@pytest.fixture(scope="module")
def installed(is_borrowing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    wheel = build_wheel(copy_checkout(folder / "checkout"), folder / "wheels")
    return install(wheel, folder / "venv", borrowing=is_borrowing)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


@pytest.fixture
def terminal(installed, folder):
    with contextlib.closing(Terminal(folder, BARE | {"PATH": f"{installed}/bin:{BARE['PATH']}"})) as opened:
        yield opened
        assert "Traceback" not in opened.screen
        assert FALLBACK_WARNING not in opened.screen


@pytest.mark.parametrize("runbook", RUNBOOKS, ids=lambda page: page.stem)
def test_a_runbook_runs_and_keeps_its_three_messages(terminal, runbook):
    for command in commands(runbook):
        terminal.type(command)
    consumed = [line.partition("content:")[2] for line in terminal.screen.splitlines() if "content:" in line]
    assert consumed == ["one", "two", "three"]


def test_the_readme_runs(terminal, folder, installed, is_borrowing):
    copy_checkout(folder)
    if is_borrowing:  # Otherwise `make run` sets it up.
        (folder / ".venv").symlink_to(installed)
        (installed / ".runtime").touch()
    start, run_the_tests, *others = commands(README)
    assert run_the_tests.startswith("make test")  # Which is what runs this.
    terminal.type(f"{start.partition('#')[0]}&")
    [client] = blocks(README, "python")
    terminal.type(f".venv/bin/python <<'END'\n{client}END")
    assert "b'hello'" in terminal.screen
    for command in others:
        terminal.type(command)
    assert "The audit found no difference" in terminal.screen
