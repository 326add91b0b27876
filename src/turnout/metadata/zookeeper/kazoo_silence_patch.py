"""kazoo's connection, made to leave a server that has gone silent. All of this runs on kazoo's thread.

By itself kazoo pings only after a gap in sending, so under steady requests it never notices silence. It may also go
straight back to the silent server, and wait there for as long as the session lasts.

It also takes each connection through a `ZooKeeperConnector` before kazoo reports it, and notes why one was refused.
"""

import ssl
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Final

from kazoo.exceptions import ConnectionDropped
from kazoo.handlers.threading import SequentialThreadingHandler
from kazoo.protocol.connection import PING_XID, ConnectionHandler
from kazoo.protocol.serialization import SASL, Connect, PingInstance

from turnout.metadata.zookeeper.connector import ZooKeeperConnector, ZooKeeperRefusedClient
from turnout.net.client_tls import refusal_in

_MIN_READ_TIMEOUT_S: Final = 1.0
"""A busy server may take this long, however short the session is."""
_MIN_HANDSHAKE_S: Final = 1.0
_MAX_HANDSHAKE_S: Final = 3.0
_MAX_DOUBLINGS: Final = 3
_LOGIN_FAILED: Final = (-115, -124)
"""ZooKeeper's `AUTHFAILED` and `SESSIONCLOSEDREQUIRESASLAUTH`."""
_SASL_XID: Final = 1


class KazooHandler(SequentialThreadingHandler):  # type: ignore[misc]
    """Starts no workers, so results and events come straight from the connection's thread, in their order."""

    connection: "KazooConnection"

    def start(self) -> None:
        pass

    def dispatch_callback(self, callback: Any) -> None:
        callback.func(*callback.args)

    def create_connection(self, *, hostname: str, timeout: float, **options: Any) -> Any:
        plain = super().create_connection(timeout=self.connection.at_most(timeout), **options)
        return self.connection.connector.secure(plain, hostname)

    def select(self, to_read: list[Any], to_write: list[Any], others: list[Any], timeout_s: float) -> Any:
        if len(to_read) > 1:  # Only between messages does kazoo wait for both the server and a new request.
            return self.connection.wait_for_work(to_read), [], []
        return self.plain_select(to_read, to_write, self.connection.at_most(timeout_s))

    def plain_select(self, to_read: list[Any], to_write: list[Any], timeout_s: float) -> Any:
        return super().select(to_read, to_write, [], timeout_s)


class KazooConnection(ConnectionHandler):  # type: ignore[misc]
    """Pings a server that has been silent for a sixth of the session, and drops it after a third.

    The other two thirds are for finding another. Servers that have failed are tried last, and briefly at first.
    """

    def __init__(self, client: Any, retry: Any, logger: Any, timeout_s: float, connector: ZooKeeperConnector) -> None:
        super().__init__(client, retry, logger=logger)
        self.connector = connector
        self.on_refused: Callable[[str], None] = lambda _: None
        """Told the reason when a server has refused this client, and every other has failed too."""
        self.was_hung_up_on = False
        self._servers: list[tuple[str, int]] = []
        self._refusal: str | None = None
        """The latest since a server last took the session."""
        self._session_s = timeout_s
        self._limit_s = timeout_s
        """How long the server may keep this thread waiting."""
        self._ping_at = 0.0
        self._drop_at: float | None = None
        """Counts from the ping, so that a process which was itself paused does not blame the server."""
        self._failures: Counter[tuple[str, int]] = Counter()
        """For each server, since it last took the session."""

    def at_most(self, timeout_s: float) -> float:
        return min(timeout_s, self._limit_s)

    def wait_for_work(self, sockets: list[Any]) -> list[Any]:
        """Returns the sockets that can be read, and raises `ConnectionDropped` if the server stays silent."""
        while True:
            wait_s = max(0.0, (self._drop_at or self._ping_at) - time.monotonic())
            # TLS decrypts a whole record at once, so replies may be waiting that `select` does not see.
            is_buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            ready: list[Any] = self.handler.plain_select(sockets, [], 0 if is_buffered else wait_s)[0]
            if is_buffered:
                ready = [*ready, self._socket]
            if self._socket in ready:
                self._note_answer()
            elif self._drop_at is None and time.monotonic() >= self._ping_at:
                self._submit(PingInstance, self._limit_s, PING_XID)
                self._drop_at = time.monotonic() + self._limit_s / 2
            elif self._drop_at is not None and not wait_s:
                raise ConnectionDropped(f"the server has not answered for {self._limit_s:g} s")
            if ready:
                return ready

    def _note_answer(self) -> None:
        self._ping_at, self._drop_at = time.monotonic() + self._limit_s / 2, None

    def _expand_client_hosts(self) -> list[tuple[str, str, int]]:
        servers = sorted(super()._expand_client_hosts(), key=lambda server: self._failures[server[1:]])
        self._servers = [server[1:] for server in servers]
        return servers

    def _connect_attempt(self, host: str, address: str, port: int, retry: Any) -> Any:
        try:
            return super()._connect_attempt(host, address, port, retry)
        finally:
            self._failures[address, port] += 1
            if self._refusal and all(self._failures[server] for server in self._servers):
                self.on_refused(self._refusal)

    def _connect(self, host: str, address: str, port: int) -> tuple[float, float]:
        handshake_s = min(max(self._session_s / 6, _MIN_HANDSHAKE_S), _MAX_HANDSHAKE_S)
        doublings = min(max(0, self._failures[address, port] - 1), _MAX_DOUBLINGS)
        self._limit_s = handshake_s * 2**doublings
        try:
            read_timeout_ms, write_timeout_ms = super()._connect(host, address, port)
        except ZooKeeperRefusedClient as error:
            self._refusal = str(error)
            raise ConnectionDropped(self._refusal) from None
        except ConnectionDropped as error:
            cause = error.__cause__ or error.__context__
            self._refusal = refusal_in(cause) or self._refusal
            self.was_hung_up_on |= cause is None or isinstance(cause, ConnectionResetError | ssl.SSLError)
            raise
        del self._failures[address, port]
        self._refusal = None
        # The server may have shortened the session. kazoo tells only by returning two thirds of it.
        self._session_s = 1.5 * read_timeout_ms / 1000
        self._limit_s = max(self._session_s / 3, min(_MIN_READ_TIMEOUT_S, self._session_s))
        self._note_answer()
        return read_timeout_ms, write_timeout_ms

    def _invoke(self, timeout_s: float, request: Any, xid: int | None = None) -> Any:
        result = super()._invoke(timeout_s, request, xid)
        if isinstance(request, Connect) and result[0].time_out > 0:
            self.connector.log_in(self._exchange_tokens)
            if not request.session_id:  # A server that wants credentials says so only at a first request.
                self._ask(PingInstance, PING_XID)
        return result

    def _exchange_tokens(self, token: bytes) -> bytes | None:
        challenge: bytes | None = SASL.deserialize(*self._ask(SASL(token), _SASL_XID))[0]
        return challenge

    def _ask(self, request: Any, xid: int) -> tuple[bytes, int]:
        """Returns the reply, and where in it the body starts."""
        self._submit(request, self._limit_s, xid)
        header, reply, start = super()._read_header(self._limit_s)
        if header.err in _LOGIN_FAILED:
            raise ZooKeeperRefusedClient(self.connector.advice_on_login)
        if header.err or header.xid != xid:
            raise ConnectionDropped("the server did not complete the handshake")
        return reply, start

    def _read_header(self, timeout_s: float) -> Any:
        """A server may have begun to want credentials. kazoo does not know that code, and its thread would end."""
        header, reply, start = super()._read_header(timeout_s)
        if header.err in _LOGIN_FAILED:
            self._refusal = self.connector.advice_on_login
            raise ConnectionDropped(self._refusal)
        return header, reply, start
