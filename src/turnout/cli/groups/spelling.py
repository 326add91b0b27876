"""How a policy is written on the command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click

from turnout.cli.verbs import Args


@dataclass(frozen=True)
class PolicyFlags:
    """What pulsar-admin calls a policy, and the flags that give its value."""

    noun: str
    about: str
    params: Sequence[click.Parameter]
    value: Callable[[Args], object] = lambda a: a.value
    topic_params: Sequence[click.Parameter] | None = None
    topic_noun: str | None = None
    """Both where they differ from a namespace's."""


def is_on(args: Args) -> bool:
    if args.enable == args.disable:
        raise click.UsageError("give either --enable or --disable")
    return bool(args.enable)
