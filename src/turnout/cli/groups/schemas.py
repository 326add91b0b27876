"""`turnout admin schemas`: the versions of a topic's schema."""

from typing import Final

import click

from turnout.cli import flag_types
from turnout.cli.verb_flags import TOPIC, option, required, switch
from turnout.cli.verbs import AdminSession, Args, Verb
from turnout.errors import IncompatibleSchema

_FILE: Final = required(
    "-f --filename body",
    flag_types.JSON_FILE,
    'A file like {"type": "AVRO", "schema": "..."}.',
    "schema.json",
)


def _get_route(args: Args) -> str:
    if args.all and args.version is not None:
        raise click.UsageError("give --version or --all-version, not both")
    return "GET /schemas/{topic}/" + (
        "schemas" if args.all else "schema" if args.version is None else "schema/{version}"
    )


def _test(verb: Verb, session: AdminSession, args: Args) -> None:
    session.show(verdict := verb.send(session.admin, args))
    if not verdict["compatibility"]:
        raise IncompatibleSchema(f"{args.topic} would refuse this schema")


VERBS: Final = (
    Verb(
        "get",
        "Show a topic's latest schema.",
        _get_route,
        [
            TOPIC,
            option("-v --version", click.IntRange(0), "Show this version instead."),
            switch("-a --all-version all", "Show every version instead."),
        ],
        answer=lambda answer: answer.get("getSchemaResponses", answer),
    ),
    Verb("upload", "Add a schema version.", "POST /schemas/{topic}/schema", [TOPIC, _FILE]),
    Verb(
        "compatibility",
        "Check whether a schema could be added.",
        "POST /schemas/{topic}/compatibility",
        [TOPIC, _FILE],
        run=_test,
    ),
    Verb(
        "delete",
        "Take a topic's schema away.",
        "DELETE /schemas/{topic}/schema",
        [TOPIC, switch("-f --force", "Also erase the versions that stored messages refer to.", query="force")],
    ),
)
