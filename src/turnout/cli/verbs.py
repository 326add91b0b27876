"""A verb of `turnout admin` is a row in a table: its flags, the request that they make, and how to show the answer."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any, Final
from urllib.parse import quote

import click

from turnout.cli import terminal_text
from turnout.cli.verb_flags import NAMESPACE, SUBSCRIPTION, TOPIC, query_of, words_of
from turnout.client.admin import ENCODED_ONCE, AdminClient
from turnout.protocol.names import NamespaceName, TopicName

Args = SimpleNamespace
Route = str | Callable[[Args], str]
Show = Callable[[Any], Iterable[str]]


def body_flag(args: Args) -> object:
    """A flag whose value is the request's whole body is named `body`."""
    return getattr(args, "body", None)


@dataclass(frozen=True)
class AdminSession:
    """What `turnout admin` hands to each verb: the client, and whether to print JSON."""

    admin: AdminClient
    as_json: bool

    def show(self, answer: object, show: Show = terminal_text.lines_of) -> None:
        for line in [json.dumps(answer)] if self.as_json else show(answer):
            click.echo(terminal_text.plain(line))


@dataclass(frozen=True)
class Verb:
    """One subcommand of `turnout admin`, as data: its flags, the request that they make, and how to show the answer."""

    name: str
    help: str
    route: Route
    """A method and a path, in which `{name}` stands for the value of a flag or argument."""
    params: Sequence[click.Parameter] = ()
    _: KW_ONLY
    body: Callable[[Args], object] = body_flag
    before: Callable[[AdminClient, Args], None] | None = None
    """Checks flags against each other, or fills in defaults that only the broker knows."""
    answer: Callable[[Any], object] = lambda answer: answer
    """Picks what to show."""
    show: Show = terminal_text.lines_of
    run: Callable[["Verb", AdminSession, Args], None] | None = None
    """For a verb that is more than one request and its answer."""

    def send(self, admin: AdminClient, args: Args) -> Any:
        method, template = self._route(args)
        return admin.request(method, path(template, args), self.body(args), **self._query(args))

    def fetch(self, admin: AdminClient, args: Args) -> tuple[dict[str, str], bytes]:
        """As `send`, for an answer's headers and bytes."""
        method, template = self._route(args)
        return admin.exchange(method, path(template, args), self.body(args), **self._query(args))

    def invoke(self, session: AdminSession, args: Args) -> None:
        if self.before:
            self.before(session.admin, args)
        if self.run:
            self.run(self, session, args)
            return
        answer = self.answer(self.send(session.admin, args))
        if answer is not None or session.as_json or self._route(args)[0] == "GET":
            session.show(answer, self.show)

    def command(self, group: str) -> click.Command:
        @click.pass_obj
        def callback(session: AdminSession, /, **values: object) -> None:
            self.invoke(session, Args(**values))

        shown = terminal_text.example(" ".join(["admin", group, self.name, *words_of(self.params)]))
        return click.Command(self.name, params=list(self.params), help=self.help, epilog=shown, callback=callback)

    def _query(self, args: Args) -> dict[str, object]:
        given = query_of(self.params, vars(args))
        if "/subscription/{" in self._route(args)[1] and any(sign in args.subscription for sign in "+%"):
            given[ENCODED_ONCE] = True  # A broker of the first release decodes once, and ignores this.
        return given

    def _route(self, args: Args) -> list[str]:
        return (self.route if isinstance(self.route, str) else self.route(args)).split()


def verbs_on(prefix: str, *subject: click.Parameter) -> Callable[..., Verb]:
    """Makes verbs as `Verb` does. Their paths are below `prefix`, and their first parameters are `subject`."""

    def make(name: str, help: str, route: Route, params: Sequence[click.Parameter] = (), **details: Any) -> Verb:
        def whole_route(args: Args) -> str:
            method, _, rest = (route if isinstance(route, str) else route(args)).partition(" ")
            return f"{method} {prefix}{rest}"

        return Verb(name, help, whole_route, [*subject, *params], **details)

    return make


on_namespace: Final = verbs_on("/namespaces/{namespace}", NAMESPACE)
on_topic: Final = verbs_on("/persistent/{topic}", TOPIC)
on_subscription: Final = verbs_on("/persistent/{topic}/subscription/{subscription}", TOPIC, SUBSCRIPTION)


def group(name: str, help: str, verbs: Iterable[Verb]) -> click.Group:
    commands = [verb.command(name) for verb in verbs]
    return click.Group(name, commands, help=help, epilog=commands[0].epilog)


def exactly_one(**flags: str) -> Callable[[AdminClient, Args], None]:
    def check(_: AdminClient, args: Args) -> None:
        values = (getattr(args, name) for name in flags)
        if sum(value is not None and value is not False and value != {} for value in values) != 1:
            raise click.UsageError(f"give either {' or '.join(flags.values())}")

    return check


def path(template: str, args: Args) -> str:
    if isinstance(topic := getattr(args, "topic", None), TopicName):
        template = template.replace("/persistent/", f"/{topic.domain}/")
    return template.format_map({name: _segments(value) for name, value in vars(args).items()})


def _segments(value: object) -> str:
    if isinstance(value, TopicName):
        return f"{value.namespace}/{_segments(value.local)}"
    return str(value) if isinstance(value, NamespaceName) else quote(str(value), safe=":", errors="surrogateescape")
