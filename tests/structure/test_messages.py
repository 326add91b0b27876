"""Every command, flag and setting that a message or a help text names exists."""

import ast
import re
from functools import cache
from pathlib import Path

import click
import pytest

import turnout
from tests.docs.pages import ROOT
from turnout.cli import main

SOURCE = Path(turnout.__file__).parent
VALUE = "VALUE"
"""Stands for whatever an f-string fills in."""
FLAG = re.compile(r"(?<![\w-])--[a-zA-Z][\w-]*")
CAMEL_CASE = re.compile(r"(?<![\w.-])(?:[a-z]\w*\.)*[a-z]+(?:[A-Z][a-z0-9]*)+(?:\.[a-z]\w*)*(?![\w-])")
FOREIGN_FLAGS = {"--properties-file", "--good", "--bad"}
"""One of spark-submit, and two variables of a style sheet."""
FOREIGN_NAMES = {
    *("maxUnackedNum", "forwardAuthorizationCredentials"),  # Apache Pulsar's
    *("ackQuorumSize", "writeQuorumSize", "customMetadata", "nettyMaxFrameSizeBytes"),  # BookKeeper's
    *("authorizedRoles", "bookieAuthProviderFactoryClass", "saslJaasClientAllowedIds"),
    "secureClientPort",  # ZooKeeper's
    *("availableNow", "spark.sql.streaming.triggerAvailableNowWrapper.enabled"),  # Spark's
    "computeMetadata",  # In an error of Google's cloud
}


def strings_in(node):
    """Leaves out docstrings, and joins the parts of an f-string."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else VALUE for part in node.values)
        yield from (text for part in node.values if not isinstance(part, ast.Constant) for text in strings_in(part))
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        yield from (text for child in ast.iter_child_nodes(node) for text in strings_in(child))


@cache
def trees():
    files = (path for path in sorted(SOURCE.rglob("*.py")) if not path.name.endswith("_pb2.py"))
    return {str(path.relative_to(SOURCE)): ast.parse(path.read_text()) for path in files}


@cache
def subcommands(command):
    names = command.list_commands(click.Context(command)) if isinstance(command, click.Group) else ()
    return {name: command.get_command(click.Context(command), name) for name in names}


def all_commands(command=main):
    return [command, *(each for below in subcommands(command).values() for each in all_commands(below))]


def flags_of(command):
    return {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}


@cache
def messages():
    """Each with its file. A command's help may be its docstring."""
    found = [(path, text) for path, tree in trees().items() for text in strings_in(tree) if len(text.split()) > 2]
    return [*found, *((f"the help of {each.name}", each.help) for each in all_commands() if each.help)]


def suggestions(text):
    """A command of `turnout admin` may be named from its group on, as for pulsar-admin."""
    groups = subcommands(subcommands(main)["admin"])
    for quoted in re.findall(r"`([^`]+)`", text) + re.findall(r"(?<!`)\bturnout (?:admin|pipeline) [a-z-][^`.]+", text):
        if (words := quoted.split())[0] == "turnout":
            yield words[1:]
        elif words[0] in groups and len(words) > 1:
            yield ["admin", *words]


def fault_in(words):
    command, is_value = main, False
    for word in words:
        if re.match("--?[a-zA-Z]", word):
            if VALUE not in word and word not in flags_of(command):
                return f"{command.name} has no flag {word}"
            is_value = not any(word in each.opts and each.is_flag for each in command.params)
        elif not is_value and (below := subcommands(command)):
            if word not in below:
                return None if VALUE in word else f"{command.name} has no command {word}"
            command = below[word]
        else:
            is_value = False
    return None


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Run `turnout admin --admin-url VALUE migrations force VALUE --cluster VALUE`", None),
        ("Run `bookie-clusters mend`", "bookie-clusters has no command mend"),
        ("Run: turnout admin topics skip VALUE --force", "skip has no flag --force"),
    ],
)
def test_a_wrong_suggestion_is_found(text, fault):
    assert list(map(fault_in, suggestions(text))) == [fault]


def test_every_suggested_command_exists_and_has_its_flags():
    found = [(path, words) for path, text in messages() for words in suggestions(text)]
    assert len(found) > 100
    assert [(path, fault) for path, words in found if (fault := fault_in(words))] == []


def test_every_flag_that_a_message_names_exists():
    known = {flag for command in all_commands() for flag in flags_of(command)} | FOREIGN_FLAGS
    named = {(path, flag) for path, text in messages() for flag in FLAG.findall(text) if VALUE not in flag}
    assert len(named) > 100
    assert sorted(each for each in named if each[1] not in known) == []


def test_every_setting_that_a_message_names_exists():
    """A name in camel case is a setting, or an option or a JSON field that the source spells by itself somewhere."""
    settings = {line.partition("=")[0] for line in (ROOT / "tests/surface/settings.txt").read_text().splitlines()}
    alone = {text for tree in trees().values() for text in strings_in(tree)}
    fields = {
        re.sub("_(.)", lambda found: found[1].upper(), node.target.id)
        for tree in trees().values()
        for node in ast.walk(tree)
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    }
    known = settings | alone | fields | FOREIGN_NAMES
    prose = ((path, FLAG.sub("", text)) for path, text in messages() if not text.startswith("-"))
    named = {(path, name) for path, text in prose for name in CAMEL_CASE.findall(text) if VALUE not in name}
    assert sum(name in settings for _, name in named) > 30
    assert sorted(each for each in named if each[1] not in known) == []
