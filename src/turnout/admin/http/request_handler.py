"""The admin API without its socket: it finds a request's route, checks the caller, and makes the answer."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import NoReturn

import msgspec

from turnout.admin.error_wording import as_on_pulsar
from turnout.admin.http import pulsar_routing
from turnout.admin.http.authorization import AuthFilter
from turnout.admin.http.fan_out import read_from
from turnout.admin.http.large_entry_sender import LargeEntry
from turnout.admin.http.routing import (
    SAFE_HEADERS,
    AdminRequest,
    HttpRequest,
    RawResponse,
    Route,
    Router,
    StatusResponse,
)
from turnout.admin.routes import ROUTES
from turnout.auth.principals import Access
from turnout.broker.broker import Broker, NotOwner
from turnout.broker.topic_overview.service import TopicOverview
from turnout.client.http import HttpAnswer, HttpRefused
from turnout.errors import PreconditionFailed, TurnoutError, Unauthenticated, Unavailable
from turnout.health.service import HealthService
from turnout.model.migration_types import TopicMoved
from turnout.moves.service import MoveServices
from turnout.net.urls import split_hosts, uses_tls
from turnout.protocol.names import InvalidName
from turnout.takeover.service import TakeoverService

log = logging.getLogger(__name__)


class AdminApi:
    """Answers requests for one broker. It keeps nothing between them, and a route's error becomes an answer."""

    def __init__(
        self,
        broker: Broker,
        moves: MoveServices,
        takeover: TakeoverService,
        topic_overview: TopicOverview,
        health: HealthService,
        auth: AuthFilter,
    ) -> None:
        self._topic_overview = topic_overview
        self._health = health
        self._takeover = takeover
        self._auth = auth
        self._broker = broker
        self._moves = moves
        self._router = Router(ROUTES)
        self._routes = frozenset(ROUTES)

    async def answer(self, request: HttpRequest) -> HttpAnswer | LargeEntry:
        try:
            route, segments = self._router.find(request.method, request.url.raw_path)
        except TurnoutError as error:
            route, segments = _lacking_route(request, error), pulsar_routing.named_by(request.url.raw_path)
            if not self._broker.cluster.joining.pulsar or (not segments and pulsar_routing.came_from_pulsar(request)):
                return _refusal(error.status, error)
        try:
            log.debug("the admin API is asked for %s %r", request.method, _loggable_path(request, route))
            return await self._handle(request, route, segments)
        except Unauthenticated as error:
            return _refusal(error.status, error, self._auth.challenge(request))
        except TopicMoved as error:
            if error.is_new and request.method == "PUT":  # Only a creation follows. A deletion there would surprise.
                onward = split_hosts(error.remote.admin_url)[0]
                if uses_tls(onward) or not request.secure:
                    return _refusal(307, error, {"Location": onward + request.url.raw_path_qs})
            return _refusal(error.status, error)
        except HttpRefused as error:
            return _refusal(error.http_status, as_on_pulsar(route, str(error)))
        except TurnoutError as error:
            return _refusal(error.status, as_on_pulsar(route, str(error)))
        except InvalidName as error:
            return _refusal(PreconditionFailed.status, as_on_pulsar(route, str(error)))
        except Exception:
            log.exception("%s %r failed", request.method, _loggable_path(request, route))
            return _refusal(500, "the broker failed; its log says why")

    async def _handle(self, request: HttpRequest, route: Route, segments: Mapping[str, str]) -> HttpAnswer | LargeEntry:
        call = AdminRequest(
            self._broker,
            self._moves,
            self._takeover,
            self._topic_overview,
            self._health,
            route,
            segments,
            request.url.query,
            request.headers,
            b"",
            request.secure,
        )
        is_relayed = (
            request.method == "GET" and request.headers.get("Prefer") == "no-redirect" and route in self._routes
        )
        pulsar = self._broker.cluster.joining.pulsar
        elsewhere = await pulsar_routing.pulsar_broker_for(call, pulsar) if pulsar else None
        # Pulsar decides for itself what a caller who is redirected to it may do.
        call = await self._auth.admit(request, call, only_identify=bool(elsewhere) and not is_relayed)
        try:
            if elsewhere:
                raise NotOwner("this call", elsewhere)
            answer = await route.handler(dataclasses.replace(call, data=await request.read_body()))
        except NotOwner as error:
            if error.owner.is_pulsar and self._auth.is_from_broker(request):  # Its secret must not follow a redirect.
                raise Unavailable(str(error)) from None
            if is_relayed and error.owner.is_pulsar:  # It is sent with this broker's own login, which is a superuser's.
                as_superuser = dataclasses.replace(route, access=Access.SUPERUSER)
                await self._auth.admit(request, dataclasses.replace(call, route=as_superuser, segments={}))
            if is_relayed:
                return _response(await read_from(error.owner, call))
            is_respelled = error.owner.is_pulsar and "subscription" in segments
            path = pulsar_routing.path_for_pulsar(call) if is_respelled else request.url.raw_path_qs
            return _refusal(307, error, {"Location": error.owner.web(secure=request.secure) + path})
        self._auth.note_done(call)
        return answer if isinstance(answer, LargeEntry) else _response(answer)


def _loggable_path(request: HttpRequest, route: Route) -> str:
    """The value of a dynamic setting is a part of its path, and may be a secret."""
    return route.path if route.path.endswith("{configValue}") else request.url.raw_path[:1000]


def _lacking_route(request: HttpRequest, error: TurnoutError) -> Route:
    """Stands for a route that Turnout lacks and a joined Pulsar may have."""

    async def refuse(_: AdminRequest) -> NoReturn:
        raise error

    return Route(request.method, request.url.raw_path, Access.CLIENT, refuse)


def _response(answer: object, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpAnswer:
    if isinstance(answer, StatusResponse):
        return HttpAnswer(answer.code, {}, b"") if answer.json is None else _response(answer.json, answer.code)
    if answer is None:
        return HttpAnswer(204, {}, b"")
    if not isinstance(answer, RawResponse):
        answer = RawResponse(msgspec.json.encode(answer), "application/json", headers, status)
    fixed = {"Content-Type": answer.content_type, **SAFE_HEADERS}
    return HttpAnswer(answer.status, {**fixed, **(answer.headers or {})}, answer.body)


def _refusal(status: int, reason: object, headers: Mapping[str, str] | None = None) -> HttpAnswer:
    onward = {"migratedTo": reason.remote} if isinstance(reason, TopicMoved) else {}
    return _response({"reason": str(reason).encode(errors="replace").decode(), **onward}, status, headers)
