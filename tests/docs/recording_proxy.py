"""Stands in front of a broker's admin API, and keeps the latest request and response of each route."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.jvm.process import HOST
from turnout.admin.http.routing import Router
from turnout.admin.routes import ROUTES
from turnout.client.admin import AdminClient

_ROUTER = Router(ROUTES)


class Exchange(NamedTuple):
    request_line: str
    request: bytes
    status: int
    response: bytes


@contextmanager
def recording(admin_url, exchanges):
    """Yields a client whose calls go into `exchanges`, under keys such as `GET /admin/v2/migrations/{id}`."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection(admin_url.removeprefix("http://"))) as broker:
                broker.request(self.command, self.path, body, dict(self.headers))
                answer = broker.getresponse()
                exchange = Exchange(f"{self.command} {self.path}", body, answer.status, answer.read())
            route, _ = _ROUTER.find(self.command, self.path.partition("?")[0])
            exchanges[f"{route.method} {route.path}"] = exchange
            self.send_response_only(answer.status)
            self.send_header("Content-Type", answer.getheader("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(exchange.response)

        do_GET = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer((HOST, 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield AdminClient(f"http://{HOST}:{server.server_port}")
        finally:
            server.shutdown()
