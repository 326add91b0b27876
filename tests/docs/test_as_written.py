"""The README, the tutorial and the runbooks, followed as a new user would, with only the wheel installed."""

import contextlib
import re

import pytest

from tests.docs.installs import BARE, FALLBACK_WARNING, build_wheel, copy_checkout, install
from tests.docs.pages import INSTALL, README, ROOT, RUNBOOKS, TUTORIAL, blocks, commands, practice_and_steps
from tests.docs.terminal import Terminal
from tests.support.object_stores import moto_server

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


def consumed_at(terminal):
    return [line.partition("content:")[2] for line in terminal.screen.splitlines() if "content:" in line]


@pytest.mark.parametrize("runbook", RUNBOOKS, ids=lambda page: page.stem)
def test_a_runbook_runs_and_keeps_its_three_messages(terminal, runbook):
    practice, steps = practice_and_steps(runbook)
    assert [*practice, *steps] == commands(runbook)
    for command in practice:
        terminal.type(command)
    terminal.forget_default_urls()
    for command in steps:
        terminal.type(command)
    assert consumed_at(terminal) == ["one", "two", "three"]


@pytest.mark.parametrize("command", ["turnout admin tenants list", "turnout client produce orders -m one"])
def test_a_runbook_fails_if_it_does_not_say_where_the_cluster_is(terminal, command):
    terminal.forget_default_urls()
    with pytest.raises(AssertionError, match=r"(?s)exits with 2.*URL"):
        terminal.type(command)


@pytest.mark.soak
@pytest.mark.parametrize("page", ["archives", "backups"])
def test_a_page_on_object_storage_runs_and_keeps_its_messages(terminal, folder, page):
    (folder / "large").write_text("x" * 2**21)
    with moto_server() as s3:
        s3.client.create_bucket(Bucket="vault")
        terminal.type("export " + " ".join(f"{name}={value}" for name, value in s3.variables.items()))
        terminal.type("turnout standalone &")
        terminal.type("turnout admin tenants create acme && turnout admin namespaces create acme/shop")
        terminal.type("turnout admin topics create-subscription acme/shop/orders -s billing")
        terminal.type("turnout client produce acme/shop/orders -m one,two,three")
        terminal.type("turnout client produce acme/shop/orders -f large")
        terminal.type("turnout admin topics unload acme/shop/orders")  # This seals the ledger.
        for command in commands(ROOT / f"docs/how-to/{page}.md"):
            if command.startswith("turnout pipeline restore"):
                terminal.type("turnout admin topics delete acme/shop/orders")
            terminal.type(command)
        terminal.type("turnout client consume acme/shop/orders -s billing -n 3")
    assert "Nothing to offload" not in terminal.screen
    assert consumed_at(terminal) == ["one", "two", "three"]


def test_the_tutorial_runs_and_prints_what_it_shows(terminal):
    start, *others = commands(TUTORIAL)
    terminal.type(start)
    # These stand in for the first broker's default ports, and would outrank the second's settings file.
    terminal.type("unset PULSAR_PREFIX_brokerServicePort PULSAR_PREFIX_webServicePort")
    for command in others:
        terminal.type(command)
    shown = "".join(blocks(TUTORIAL, "text")).splitlines()
    screen = terminal.screen.splitlines()
    for line in map(terminal.on_free_ports, shown):  # A count of several digits differs from run to run.
        pattern = re.sub(r"^\d\d+(?=\\ )", r"\\d+", re.escape(line))
        assert any(re.fullmatch(pattern, each) for each in screen), f"{line!r} is not in:\n{terminal.screen}"


@pytest.mark.soak
def test_the_page_on_installing_gives_a_turnout_with_compiled_kernels(folder):
    with contextlib.closing(Terminal(copy_checkout(folder), BARE)) as terminal:
        for command in commands(INSTALL):
            terminal.type(command)
        assert "\nTrue\n" in terminal.screen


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
