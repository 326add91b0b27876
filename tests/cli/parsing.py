"""Checks a command line against the commands' own flags."""

import click

from turnout.cli import main


def parse(words):
    """Runs nothing. Returns the names of the commands that the words lead through."""
    command, path, context = main, (), None
    while isinstance(command, click.Group):
        _, words, _ = command.make_parser(context := command.make_context("", list(words), context)).parse_args(words)
        name, command, words = command.resolve_command(context, words)
        path += (name,)
    command.make_context("", words, context)
    return path
