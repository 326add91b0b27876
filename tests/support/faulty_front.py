"""Stands in front of an S3 server, notes the requests, and can hang, throttle or vanish."""

import http.client
import re
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.jvm.process import HOST

_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class FaultyFront:
    """A fault lasts until `mend`. Its pattern is searched for in each request's line, such as "PUT /bucket/key"."""

    def __init__(self, port, server_port):
        self.port, self.server_port = port, server_port
        self.requests, self.struck = [], []
        """The lines of all requests, and of those that have met the current fault."""
        self._fault, self._mended = None, threading.Event()
        self._listener, self._connections = None, set()

    def hang(self, pattern=""):
        """`mend` closes the connections of the requests that wait, and they never reach the server."""
        self._begin(_Relay.hang, pattern)

    def throttle(self, pattern=""):
        self._begin(_Relay.throttle, pattern)

    def vanish(self):
        """Connections are closed, and new ones refused."""
        if self._listener:
            self._listener.shutdown()
            self._listener.server_close()
            self._listener = None
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._fault = None
        self._mended.set()
        if not self._listener:
            self._listener = _Listener((HOST, self.port), _Relay)
            self._listener.front = self
            threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def _begin(self, act, pattern):
        self.mend()
        self.struck, self._mended = [], threading.Event()
        self._fault = (act, pattern, self._mended)

    def __enter__(self):
        self.mend()
        return self

    def __exit__(self, *_):
        self._mended.set()
        self.vanish()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.front._connections.add(self.connection)
        with suppress(OSError, http.client.HTTPException):
            super().handle()
        self.server.front._connections.discard(self.connection)

    def relay(self):
        front, line = self.server.front, f"{self.command} {self.path}"
        body = self.rfile.read(size_bytes := int(self.headers.get("Content-Length", 0)))
        if len(body) < size_bytes:
            raise ConnectionResetError
        front.requests.append(line)
        if (fault := front._fault) and re.search(fault[1], line):
            front.struck.append(line)
            return fault[0](self, fault[2])
        with closing(http.client.HTTPConnection(HOST, front.server_port)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            return self._reply(answer.status, answer.getheaders(), answer.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def hang(self, mended):
        mended.wait()
        self.close_connection = True

    def throttle(self, _):
        self._reply(503, [("Content-Type", "application/xml")], b"" if self.command == "HEAD" else _SLOW_DOWN)

    def _reply(self, status, headers, body):
        self.send_response_only(status)
        kept = {
            name.title(): value for name, value in headers if name.title() not in ("Connection", "Transfer-Encoding")
        }
        for name, value in ({"Content-Length": len(body)} | kept).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
