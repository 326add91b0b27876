"""The flags and arguments of `turnout admin`. A verb's example is made of those that have one."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any, Final

import click

from turnout.cli import value_types


class _Argument(click.Argument):
    example: str


class _Option(click.Option):
    example: str | bool


def argument(name: str, kind: "click.ParamType[Any]", example: str, **settings: Any) -> click.Argument:
    made = _Argument([name], type=kind, **settings)
    made.example = example
    return made


def option(names: str, kind: "click.ParamType[Any]", help: str, example: str = "", **settings: Any) -> click.Option:
    made = _Option(names.split(), type=kind, help=help, show_default=True, **settings)
    made.example = example
    return made


def switch(names: str, help: str, *, in_example: bool = False) -> click.Option:
    made = _Option(names.split(), is_flag=True, help=help)
    made.example = in_example
    return made


def words_of(params: Iterable[click.Parameter]) -> Iterator[str]:
    for param in params:
        if isinstance(param, _Option) and param.example:
            yield max(param.opts, key=len)
        if isinstance(param, _Option | _Argument) and isinstance(param.example, str) and param.example:
            yield shlex.quote(param.example)


CLUSTER: Final = argument("cluster", value_types.name("cluster"), "eu")
TENANT: Final = argument("tenant", value_types.name("tenant"), "acme")
NAMESPACE: Final = argument("namespace", value_types.NAMESPACE, "acme/shop")
TOPIC: Final = argument("topic", value_types.TOPIC, "acme/shop/orders")
SUBSCRIPTION: Final = option(
    "-s --subscription", value_types.SUBSCRIPTION, "The subscription.", "billing", required=True
)
APPLIED: Final = switch("-ap --applied", "Show what applies, wherever it is set.")
ON_OFF: Final = (switch("-e --enable", "Turn it on.", in_example=True), switch("-d --disable", "Turn it off."))
