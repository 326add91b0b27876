"""The names that outside scripts depend on, as lines of text.

Each recorded line must stay true. `python -m tests.surface` records new ones, and never drops any: to break a promise,
delete its line by hand. The files are sorted and merge by union, so additions from two branches do not conflict.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click

import turnout
from turnout import testing
from turnout.admin.routes import ROUTES
from turnout.auth.principals import Access
from turnout.cli import main
from turnout.config.settings import FIELDS_BY_KEY
from turnout.testing import fixtures
from turnout.testing.cluster import Cluster


def python() -> Iterator[str]:
    yield f"turnout.__version__: {type(turnout.__version__).__name__}"
    for function in (testing.standalone, testing.clusters):
        for each in inspect.signature(function).parameters.values():
            yield f"turnout.testing.{function.__name__}: {each.kind.description} {each.name}={each.default!r}"
    yield from (f"cluster.{name}" for name in ("service_url", "admin_url") if hasattr(Cluster, name))
    yield from (f"fixture {name}" for name in vars(fixtures) if name.startswith("turnout_"))


def commands(command: click.Command = main, path: str = "turnout") -> Iterator[str]:
    """What a command insists on is part of its own line, since a new demand breaks scripts as a removal does."""
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    needed = [max(each.opts, key=len) for each in command.params if each.required and each not in arguments]
    yield " ".join([f"{path}:", *(each.name.upper() for each in arguments if each.required), *sorted(needed)]).strip()
    for option in command.params:
        if isinstance(option, click.Option):
            default = option.default if isinstance(option.default, str | int | float) else None
            takes = "" if option.is_flag else " VALUE" + ("" if default is None else f", default {default}")
            yield from (f"{path} {flag}{takes}" for flag in (*option.opts, *option.secondary_opts))
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        if not (sub := command.get_command(context, name)).hidden:
            yield from commands(sub, f"{path} {name}")


def settings() -> Iterable[str]:
    return (f"{key}={field.default}" for key, field in FIELDS_BY_KEY.items())


def routes() -> Iterable[str]:
    return (f"{route.path} {route.method}" for route in ROUTES if route.access is not Access.BROKER)


PARTS: dict[str, Callable[[], Iterable[str]]] = {part.__name__: part for part in (python, commands, settings, routes)}


def file_of(part: str) -> Path:
    return Path(__file__).with_name(f"{part}.txt")


def recorded(part: str) -> set[str]:
    return set(file_of(part).read_text().splitlines())
