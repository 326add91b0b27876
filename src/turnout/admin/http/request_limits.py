"""Bounds on what HTTP callers can make a broker hold: idle connections, and bodies that are half-way in."""

import asyncio
from typing import Any, Final

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnout.admin.http.request_parser import replace_parser
from turnout.config.settings import Settings
from turnout.errors import BadRequest, TurnoutError, Unavailable
from turnout.net.acceptor import Acceptor

MAX_BODY_BYTES: Final = 16 * 2**20
_SMALL_BODY_BYTES: Final = 64 * 1024
_ALL_BODIES_BYTES: Final = 4 * MAX_BODY_BYTES
_MAX_HEADERS: Final = 64


class BodyTooLarge(TurnoutError):
    status = 413


class BodyTooSlow(TurnoutError):
    status = 408


class LimitedHttpServer(web.Server):
    """aiohttp's low-level server, with limits. Pulsar's `MaxRequestSizeFilter` has the one on a single body.

    A connection counts as idle, and may be closed to make room, except while a whole request on it is being served.
    Large bodies that are still arriving share one budget.

    A `web.Application` cannot do this. Its `client_max_size` bounds neither time nor the sum of bodies, its
    `expect_handler` runs before the caller is authorized, and it has no hook for a connection that has sent nothing.
    """

    def __init__(self, answer: Any, settings: Settings, **options: Any) -> None:
        self._idle_s = settings.web_idle_ms / 1000
        super().__init__(
            answer, keepalive_timeout=self._idle_s, max_headers=_MAX_HEADERS, auto_decompress=False, **options
        )
        self.acceptor = Acceptor(settings.max_idle_web_connections)
        self._unfinished_bytes = 0

    def __call__(self) -> web.RequestHandler:
        replace_parser(handler := super().__call__(), asyncio.get_running_loop())
        return handler

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.acceptor.enter(handler, transport.abort)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.acceptor.leave(handler)

    async def read_body(self, request: web.BaseRequest) -> bytes:
        """Call it once the caller is authorized."""
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts, size_bytes = [], 0
        try:
            async with asyncio.timeout(self._idle_s):
                async for part in request.content.iter_any():
                    parts.append(part)
                    size_bytes += len(part)
                    self._unfinished_bytes += len(part)
                    if size_bytes > MAX_BODY_BYTES:
                        raise BodyTooLarge(f"a request's body may have at most {MAX_BODY_BYTES} bytes")
                    if size_bytes > _SMALL_BODY_BYTES and self._unfinished_bytes > _ALL_BODIES_BYTES:
                        raise Unavailable("too many large requests are coming in at once. Try again")
        except TimeoutError:
            raise BodyTooSlow(f"the request's body did not arrive in {self._idle_s:g} s") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise BadRequest("the request's body is malformed or cut short") from None
        else:
            self.acceptor.leave(request.protocol)
            return b"".join(parts)
        finally:
            self._unfinished_bytes -= size_bytes
            parts.clear()

    def mark_idle(self, request: web.BaseRequest) -> None:
        self.acceptor.leave(request.protocol)
        if transport := request.transport:
            self.acceptor.enter(request.protocol, transport.abort)
