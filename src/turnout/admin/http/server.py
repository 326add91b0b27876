"""The HTTP server in front of the admin API."""

import logging
from functools import partial
from typing import Final

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnout.admin.http.large_entry_sender import LargeEntry, LargeEntrySender
from turnout.admin.http.request_handler import AdminApi
from turnout.admin.http.request_limits import LimitedHttpServer
from turnout.admin.http.routing import HttpRequest
from turnout.config.settings import Settings
from turnout.net.acceptor import ListeningPort

log = logging.getLogger(__name__)

_CLOSE_S: Final = 2.0


class _WithoutTraceback(logging.Filter):
    """A malformed request is the caller's fault, and its text may hold a credential."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
            record.msg, record.args = "refused a malformed HTTP request (%s)", (type(error).__name__,)
            record.exc_info = None
        return True


log.addFilter(_WithoutTraceback())


class AdminServer:
    """Serves one `AdminApi` on every web port, plain or TLS: Pulsar's `WebService`."""

    def __init__(self, api: AdminApi, settings: Settings) -> None:
        self._api = api
        self._server = LimitedHttpServer(self._answer, settings, access_log=None, logger=log)
        self._large_entries = LargeEntrySender(settings.web_idle_ms / 1000)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=_CLOSE_S)

    async def start(self, port: ListeningPort) -> None:
        if not self._runner.server:
            await self._runner.setup()
        self._server.acceptor.listen(port, self._server)

    async def close(self) -> None:
        await self._server.acceptor.close()
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        read_body = partial(self._server.read_body, request)
        certificate = request.get_extra_info("peercert")
        try:
            answer = await self._api.answer(
                HttpRequest(request.method, request.rel_url, request.headers, read_body, request.secure, certificate)
            )
            if isinstance(answer, LargeEntry):
                return await self._large_entries.send(request, answer)
        finally:
            self._server.mark_idle(request)
        return web.Response(status=answer.status, headers=answer.headers, body=answer.body or None)
