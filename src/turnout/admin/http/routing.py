"""What a route is, how a request finds it, and what its handler is given."""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Final, NamedTuple, TypeVar
from urllib.parse import unquote, unquote_plus

import msgspec
from yarl import URL

from turnout.auth.authenticator import Certificate
from turnout.auth.principals import UNCHECKED, Access, Principal
from turnout.broker.broker import Broker
from turnout.broker.topic_overview.service import TopicOverview
from turnout.cluster.services import ClusterServices
from turnout.errors import BadRequest, Forbidden, NotAllowed, NotFound
from turnout.health.service import HealthService
from turnout.model import lenient_json
from turnout.moves.service import MoveServices
from turnout.protocol.names import InvalidName, NamespaceName, TopicName
from turnout.takeover.service import TakeoverService

T = TypeVar("T")
ADMIN: Final = "/admin/v2"
NAMESPACE: Final = f"{ADMIN}/namespaces/{{tenant}}/{{namespace}}"
TOPIC: Final = f"{ADMIN}/persistent/{{tenant}}/{{namespace}}/{{topic}}"
SAFE_HEADERS: Final = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_INTEGER: Final = re.compile(r"-?[0-9]{1,19}")
MAX_BODY_VALUES: Final = 50_000
"""More would hold the event loop up while they are read and checked."""


class HttpRequest(NamedTuple):
    """A request as it arrived. Its body stays unread until `read_body` is called."""

    method: str
    url: URL
    """Its path and query."""
    headers: Mapping[str, str]
    read_body: Callable[[], Awaitable[bytes]]
    secure: bool = False
    certificate: Certificate = None


class RawResponse(NamedTuple):
    """An answer that is not JSON."""

    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] | None = None
    status: int = 200


class StatusResponse(NamedTuple):
    """An answer whose status is not its route's usual one."""

    code: int
    json: object = None


@dataclass(frozen=True)
class AdminRequest:
    """What a route's handler is given: the request's parts, and the broker that serves it."""

    broker: Broker
    moves: MoveServices
    takeover: TakeoverService
    topic_overview: TopicOverview
    health: HealthService
    route: "Route"
    segments: Mapping[str, str]
    """The variable parts of the path, still encoded."""
    query: Mapping[str, str]
    headers: Mapping[str, str]
    data: bytes
    is_secure: bool
    """Whether it came by TLS."""
    caller: Principal | None = None
    """None for another broker of this cluster, and on a route that is open to all."""

    @property
    def cluster(self) -> ClusterServices:
        return self.broker.cluster

    def __getitem__(self, name: str) -> str:
        """The names of topics and subscriptions are form-encoded, so that `+` is a space. See `subscription_names`."""
        try:
            return (unquote_plus if name in ("topic", "subscription") else unquote)(
                self.segments[name], errors="strict"
            )
        except UnicodeError:
            raise InvalidName(f"invalid {name} name: it is not UTF-8") from None

    @property
    def namespace(self) -> NamespaceName:
        return NamespaceName(self["tenant"], self["namespace"])

    @property
    def topic(self) -> TopicName:
        return TopicName(self.namespace, self["topic"], self.route.is_persistent)

    def check_own_cluster(self) -> None:
        if "cluster" in self.segments and self["cluster"] != (own := self.cluster.settings.cluster_name):
            raise NotFound(
                f"Cluster does not exist here: this broker belongs to cluster {own!r}. "
                f"Ask a broker of {self['cluster'][:80]!r}"
            )

    async def visible_tenants(self) -> frozenset[str] | None:
        """For a route that spans tenants. None means all of them. It refuses a caller who administers none."""
        if self.caller is None and self.route.access is Access.CLIENT:
            return None
        caller = self.caller or UNCHECKED
        tenants = await self.cluster.authorizer.administered_by(caller)
        if tenants is not None and not tenants:
            raise Forbidden(f"role {caller.role[:100]!r} is not authorized: this is for superusers and tenants' admins")
        return tenants

    async def is_at_leader(self) -> bool:
        leader = await self.broker.membership.leader()
        return leader is not None and leader.ref == self.broker.membership.me.ref

    def number(self, name: str, low: int = 0) -> int:
        """From the path, or else from the query."""
        text = self[name] if name in self.segments else self.query.get(name, "")
        if not _INTEGER.fullmatch(text) or not low <= int(text) < 2**63:
            raise BadRequest(f"{name} must be a whole number of at least {low}, not {text[:40]!r}")
        return int(text)

    def flag(self, name: str) -> bool:
        text = self.query.get(name, "").strip().lower() or "false"
        if text not in ("true", "false"):
            raise BadRequest(f"{name} must be true or false, not {text[:40]!r}")
        return text == "true"

    def body(self, kind: type[T], if_empty: bytes = b"") -> T:
        """Takes whatever Pulsar would: UTF-16, a byte order mark, a number written as a string, and so on."""
        try:
            encoding = json.detect_encoding(self.data)
            data = (self.data if encoding == "utf-8" else self.data.decode(encoding).encode()).strip()
            if not (data := if_empty if data in (b"", b"null") and if_empty else data):
                raise BadRequest("the request needs a JSON body")
            if _has_too_many_values(data):
                raise BadRequest(f"a request's body may have at most {MAX_BODY_VALUES} values. Send it in parts")
            return lenient_json.convert(msgspec.json.decode(data), kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadRequest(f"invalid request body: {error}") from None


def _has_too_many_values(data: bytes) -> bool:
    """Counts the commas and brackets that are outside strings."""

    def count(text: bytes) -> int:
        return text.count(b",") + text.count(b"[") + text.count(b"{")

    if len(data) <= MAX_BODY_VALUES or count(data) <= MAX_BODY_VALUES:
        return False
    most_quotes = 4 * MAX_BODY_VALUES
    parts = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes)
    return len(parts) > most_quotes or count(b"".join(parts[::2])) > MAX_BODY_VALUES


Handler = Callable[[AdminRequest], Awaitable[object]]
"""Returns JSON, `RawResponse`, `StatusResponse`, or None for no content."""


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    access: Access
    handler: Handler
    last_begins_with: str = ""
    """For a route that ends in a name, and must leave alone the paths of the routes that Turnout lacks."""

    @property
    def is_persistent(self) -> bool:
        return "/non-persistent/" not in self.path

    def in_domain(self, *, persistent: bool) -> "Route":
        """Its twin for persistent or for non-persistent topics."""
        domain = "/persistent/" if persistent else "/non-persistent/"
        return replace(self, path=re.sub("/(non-)?persistent/", domain, self.path, count=1))


class Routes(list[Route]):
    """A group's routes, collected by decorator. No route can be added without saying who may call it."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def add(self, method: str, path: str, access: Access) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, self._prefix + path, access, handler))
            return handler

        return register

    def of(self, handler: Handler) -> Route:
        return next(route for route in self if route.handler is handler)


class Router:
    """Matches whole segments before decoding them, so that an encoded slash stays inside its name."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._by_length: dict[int, list[tuple[list[str], Route]]] = {}
        for route in routes:
            pattern = route.path.removesuffix("/").split("/")
            self._by_length.setdefault(len(pattern), []).append((pattern, route))
        for candidates in self._by_length.values():  # A fixed word outranks a name.
            candidates.sort(key=lambda candidate: [part.startswith("{") for part in candidate[0]])

    def find(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        parts, other_methods = path.removesuffix("/").split("/"), set()
        for pattern, route in self._by_length.get(len(parts), ()):
            pairs = list(zip(pattern, parts, strict=True))
            is_like = all(wanted == part or wanted.startswith("{") for wanted, part in pairs)
            if is_like and parts[-1].startswith(route.last_begins_with):
                if route.method == method:
                    return route, {wanted[1:-1]: part for wanted, part in pairs if wanted.startswith("{")}
                other_methods.add(route.method)
        if other_methods:
            raise NotAllowed(f"{path[:200]} takes {', '.join(sorted(other_methods))}, not {method}")
        raise NotFound(
            f"Turnout has no route {path[:200]}. The compatibility page of its manual lists the Pulsar routes that it "
            "lacks"
        )
