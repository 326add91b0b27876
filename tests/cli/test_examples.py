"""The example at the end of each command's help."""

import shlex
import socket

import click
import pytest
from click.testing import CliRunner

from tests.cli.parsing import parse
from turnout.cli import main


def commands(command=main, path=()):
    yield path, command
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), (*path, name))


def examples(path):
    shown = CliRunner().invoke(main, [*path, "--help"], prog_name="turnout").stdout
    return [shlex.split(line) for line in shown.partition("  Example:\n")[2].splitlines()]


@pytest.fixture(autouse=True)
def _files_that_examples_name(tmp_path, monkeypatch):
    (tmp_path / "schema.json").write_text('{"type": "STRING"}')
    monkeypatch.chdir(tmp_path)


def test_every_command_shows_an_example_of_itself_that_parses():
    for path, _ in commands():
        assert examples(path), path
        for program, *words in examples(path):
            assert (program, parse(words)[: len(path)]) == ("turnout", path)


def test_every_admin_example_passes_its_verb_s_own_checks_and_gets_as_far_as_the_broker():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = {"TURNOUT_ADMIN_URL": "http://{}:{}".format(*closed.getsockname())}
        for path in (path for path, _ in commands() if path[:1] == ("admin",) and len(path) == 3):
            [(_, *words)] = examples(path)
            result = CliRunner().invoke(main, words, input="y\n", env=nowhere, catch_exceptions=False)
            assert f"nothing listens at {nowhere['TURNOUT_ADMIN_URL']}" in result.stderr, words
