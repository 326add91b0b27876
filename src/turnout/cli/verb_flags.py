"""The flags and arguments of `turnout admin`. A verb's example is made of those that have one."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import click

from turnout.cli import flag_types


class _Argument(click.Argument):
    example: str


class _Option(click.Option):
    example: str | bool
    query: str
    """The query parameter that carries its value, if one does."""


def argument(name: str, kind: "click.ParamType[Any]", example: str, **settings: Any) -> click.Argument:
    made = _Argument([name], type=kind, **settings)
    made.example = example
    return made


def option(
    names: str, kind: "click.ParamType[Any]", help: str, example: str = "", *, query: str = "", **settings: Any
) -> click.Option:
    made = _Option(names.split(), type=kind, help=help, show_default=True, **settings)
    made.example, made.query = example, query
    return made


def required(names: str, kind: "click.ParamType[Any]", help: str, example: str, **settings: Any) -> click.Option:
    """It must have an example, or the verb's example would not run."""
    return option(names, kind, help, example, required=True, **settings)


def pairs(names: str, help: str, example: str = "", **settings: Any) -> click.Option:
    """A flag that takes `a=1,b=2` and may be repeated. Its value is one dict."""
    settings |= {"multiple": True, "callback": lambda _context, _param, given: flag_types.merged(given)}
    return option(names, flag_types.PAIRS, help, example, **settings)


def renamed(flag: Any, names: str) -> click.Option:
    """The same required option, under other names."""
    return required(names, flag.type, flag.help, flag.example)


def switch(names: str, help: str, *, query: str = "", in_example: bool = False) -> click.Option:
    made = _Option(names.split(), is_flag=True, help=help)
    made.example, made.query = in_example, query
    return made


def query_of(params: Iterable[click.Parameter], values: Mapping[str, object]) -> dict[str, object]:
    """A switch that is off is left out, so that the server's default holds."""
    given = {each.query: values[str(each.name)] for each in params if isinstance(each, _Option) and each.query}
    return {name: value for name, value in given.items() if value is not False}


def words_of(params: Iterable[click.Parameter]) -> Iterator[str]:
    for param in params:
        if isinstance(param, _Option) and param.example:
            yield max(param.opts, key=len)
        if isinstance(param, _Option | _Argument) and isinstance(param.example, str) and param.example:
            yield shlex.quote(param.example)


A_BUNDLE: Final = "0x00000000_0x40000000"
CLUSTER: Final = argument("cluster", flag_types.name("cluster"), "eu")
TENANT: Final = argument("tenant", flag_types.name("tenant"), "acme")
NAMESPACE: Final = argument("namespace", flag_types.NAMESPACE, "acme/shop")
TOPIC: Final = argument("topic", flag_types.TOPIC, "acme/shop/orders")
SUBSCRIPTION: Final = required("-s --subscription", flag_types.SUBSCRIPTION, "The subscription.", "billing")
APPLIED: Final = switch(
    "-ap --applied", "Show the value in force, even if the namespace or the broker sets it.", query="applied"
)
ON_OFF: Final = (switch("-e --enable", "Turn it on.", in_example=True), switch("-d --disable", "Turn it off."))
