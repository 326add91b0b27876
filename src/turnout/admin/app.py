"""The HTTP server: it finds a request's route, checks the caller, and turns the outcome into an answer."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Final

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnout.admin.guard import Guard
from turnout.admin.intake import Intake
from turnout.admin.routing import Call, Raw, Router, Status
from turnout.admin.spreading import read_from
from turnout.admin.table import ROUTES
from turnout.auth.lobby import Port
from turnout.broker.gate import Broker, NotOwner
from turnout.client.peers import PeerRefused
from turnout.model.errors import PreconditionFailed, TurnoutError, Unauthenticated
from turnout.model.passage import Moved
from turnout.moves.mover import Mover
from turnout.protocol.names import InvalidName

log = logging.getLogger(__name__)

_CLOSE_S: Final = 2.0


class _OneLine(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
            record.msg, record.args, record.exc_info = (
                "refused a malformed HTTP request (%s)",
                (type(error).__name__,),
                None,
            )
        return True


log.addFilter(_OneLine())


class AdminServer:
    def __init__(self, broker: Broker, mover: Mover, guard: Guard) -> None:
        self._guard = guard
        self._broker = broker
        self._mover = mover
        self._router = Router(ROUTES)
        self._intake = Intake(self._answer, broker.cluster.settings, access_log=None, logger=log)
        self._runner = web.ServerRunner(self._intake, shutdown_timeout=_CLOSE_S)

    async def start(self, port: Port) -> None:
        if not self._runner.server:
            await self._runner.setup()
        self._intake.lobby.listen(port, self._intake)

    async def close(self) -> None:
        await self._intake.lobby.close()
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._handle(request)
        except Unauthenticated as error:
            return _refusal(error.status, error, self._guard.challenge)
        except Moved as error:
            if error.is_new and request.method == "PUT":  # Only a creation follows. A deletion there would surprise.
                onward = error.site.admin_url.split(",")[0]
                if onward.startswith("https:") or not request.secure:
                    return _refusal(307, error, {"Location": onward + request.rel_url.raw_path_qs})
            return _refusal(error.status, error)
        except PeerRefused as error:
            return _refusal(error.http_status, error)
        except TurnoutError as error:
            return _refusal(error.status, error)
        except InvalidName as error:
            return _refusal(PreconditionFailed.status, error)
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            return _refusal(400, "the request's body is malformed or cut short")
        except Exception:
            log.exception("%s %r failed", request.method, request.rel_url.raw_path)
            return _refusal(500, "the broker failed; its log says why")
        finally:
            self._intake.rest(request)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        route, segments = self._router.find(request.method, request.rel_url.raw_path)
        call = Call(self._broker, self._mover, route, segments, request.query, request.headers, b"", request.secure)
        await self._guard.admit(request, call)
        try:
            answer = await route.handler(dataclasses.replace(call, data=await self._intake.take(request)))
        except NotOwner as error:
            if request.method == "GET" and request.headers.get("Prefer") == "no-redirect":
                return _response(await read_from(error.owner, call, request.rel_url.raw_path_qs))
            owner_url = error.owner.web(secure=request.secure)
            return _refusal(307, error, {"Location": owner_url + request.rel_url.raw_path_qs})
        self._guard.note_done(call)
        return _response(answer)


def _response(answer: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    if isinstance(answer, Status):
        return web.Response(status=answer.code) if answer.json is None else _response(answer.json, answer.code)
    if answer is None:
        return web.Response(status=204)
    raw = answer if isinstance(answer, Raw) else Raw(msgspec.json.encode(answer), "application/json", headers, status)
    fixed = {"Content-Type": raw.content_type, "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
    return web.Response(status=raw.status, body=raw.body, headers={**fixed, **(raw.headers or {})})


def _refusal(status: int, reason: object, headers: Mapping[str, str] | None = None) -> web.Response:
    onward = {"migratedTo": reason.site} if isinstance(reason, Moved) else {}
    return _response({"reason": str(reason).encode(errors="replace").decode(), **onward}, status, headers)
