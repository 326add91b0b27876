"""Opens a connection to a bookie: plain, or with TLS and a SASL login before the first request.

Only version 3 of the bookie protocol can start TLS. A bookie reads a connection as version 3 until a frame does not
parse, and as version 2 from then on. So the handshake speaks version 3, and the channel that follows it version 2.
"""

import asyncio
import itertools
import ssl
from typing import Final, cast

from google.protobuf.message import DecodeError

from turnout.config.store_access import Login, ServerAccess
from turnout.net.client_tls import ClientTls, refusal_in
from turnout.net.sasl import BadChallenge, DigestLogin
from turnout.protocol.pb import bookie_handshake_pb2 as pb
from turnout.storage.bookkeeper.protocol import SIZE

_VERSION: Final = 3
_AUTH: Final = 5
_START_TLS: Final = 9
_OK: Final = 0
_SASL_PLUGIN: Final = "sasl"
_NO_PLUGIN: Final = "AuthDisabledPlugin"
_SASL_NAME: Final = "bookkeeper"
"""Both the service and the host, whatever the bookie is called."""
_MAX_REPLY_BYTES: Final = 2**16
_MAX_ROUNDS: Final = 4


class BookieRefusal(Exception):
    """The bookie is in reach, but one end does not accept the other. The text follows the bookie's name."""


class BookieConnector:
    """Makes every connection of one client in the same way. If that is with TLS, it never goes on without."""

    def __init__(self, access: ServerAccess) -> None:
        self._tls = access.tls and ClientTls(access.tls)
        self._login = access.login
        self.is_plain = not (access.tls or access.login)

    async def connect(self, protocol: asyncio.BaseProtocol, host: str, port: int) -> None:
        """Raises `BookieRefusal` or `OSError`, and then `protocol` is told nothing."""
        if self.is_plain:
            await asyncio.get_running_loop().create_connection(lambda: protocol, host, port)
        else:
            transport = await self._shake_hands(host, port)
            transport.set_protocol(protocol)
            protocol.connection_made(transport)

    async def check(self, host: str, port: int) -> None:
        """Finds out whether the bookie would serve this client, even a plain one."""
        (await self._shake_hands(host, port)).abort()

    async def _shake_hands(self, host: str, port: int) -> asyncio.Transport:
        _, handshake = await asyncio.get_running_loop().create_connection(_Handshake, host, port)
        try:
            if self._tls:
                await handshake.start_tls(await asyncio.to_thread(self._tls.context), host)
            if self._login:
                await handshake.log_in(self._login)
            if not await handshake.is_admitted():
                raise BookieRefusal(self._what_it_wants())
            if handshake.transport.is_closing():
                raise ConnectionError("it closed the connection")
        except BaseException as error:
            handshake.transport.abort()
            if refusal := refusal_in(error):
                raise BookieRefusal(refusal) from None
            if handshake.is_tls_in_doubt and isinstance(error, ConnectionError | ssl.SSLError):
                raise BookieRefusal(
                    "hung up during the TLS handshake. Check that it trusts the client certificate"
                ) from None
            raise
        return handshake.transport

    def _what_it_wants(self) -> str:
        if self._login:
            return f"does not admit the user {self._login.user!r}"
        if self._tls:
            return (
                "does not admit this client. Check that its authorizedRoles has the role in the certificate, "
                "or set bookkeeperClientAuthenticationPlugin if it wants a login"
            )
        return "wants credentials. Set bookkeeperTLSClientAuthentication or bookkeeperClientAuthenticationPlugin"


class _Handshake(asyncio.Protocol):
    """A connection until it is handed to its channel. By then every request has had its reply."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._received = asyncio.StreamReader()
        self._request_ids = itertools.count(1)
        self.is_tls_in_doubt = False
        """In TLS 1.3 a client learns only from the first reply that its certificate was accepted."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._received.set_exception(exc)
        else:
            self._received.feed_eof()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        if (await self._reply(self._send(_START_TLS, pb.Frame(start_tls=pb.Empty())))).status != _OK:
            raise BookieRefusal(
                "does not offer TLS. Turn it on there, or set bookkeeperTLSClientAuthentication=false for its cluster"
            )
        # Whatever else came in the clear must not pass for a reply that came over TLS.
        self._received, self.is_tls_in_doubt = asyncio.StreamReader(), True
        secured = await asyncio.get_running_loop().start_tls(self.transport, self, context, server_hostname=host)
        if secured is None:
            raise ConnectionError("it closed the connection")
        self.transport = secured

    async def log_in(self, login: Login) -> None:
        exchange, token = DigestLogin(login, _SASL_NAME, _SASL_NAME), b""
        for _ in range(_MAX_ROUNDS):
            # A bookie meets a wrong password with silence. It answers in order, so a second request shows that at once.
            sent, marker = self._send_token(_SASL_PLUGIN, token), self._send_token(_NO_PLUGIN)
            reply = await self._reply(sent, marker)
            if reply.header.request_id == marker:
                raise BookieRefusal(
                    f"refused the login of {login.user!r}. Check the password, and its saslJaasClientAllowedIds"
                )
            await self._reply(marker)
            if reply.status != _OK:
                raise BookieRefusal("does not take a SASL login. Check its bookieAuthProviderFactoryClass")
            if reply.token.plugin == _NO_PLUGIN:  # It asks for no login, or the certificate was enough.
                return
            try:
                token = exchange.answer(reply.token.data)
            except BadChallenge:
                break
            if exchange.is_complete:
                return
        raise BookieRefusal("did not complete a DIGEST-MD5 login, the only kind that Turnout supports")

    async def is_admitted(self) -> bool:
        """A bookie accepts a token for no plugin only from a client that it already serves."""
        return (await self._reply(self._send_token(_NO_PLUGIN))).status == _OK

    def _send_token(self, plugin: str, data: bytes = b"") -> int:
        return self._send(_AUTH, pb.Frame(token=pb.Token(plugin=plugin, data=data)))

    def _send(self, operation: int, frame: pb.Frame) -> int:
        frame.header.CopyFrom(pb.Header(version=_VERSION, operation=operation, request_id=next(self._request_ids)))
        if not self.transport.is_closing():
            self.transport.write(SIZE.pack(frame.ByteSize()) + frame.SerializeToString())
        return frame.header.request_id

    async def _reply(self, *request_ids: int) -> pb.Frame:
        """Skips other replies. A bookie that still waits for a login answers START_TLS a second time, with an error."""
        try:
            while True:
                (size,) = SIZE.unpack(await self._received.readexactly(SIZE.size))
                if not 0 < size <= _MAX_REPLY_BYTES:
                    raise DecodeError
                reply = pb.Frame.FromString(await self._received.readexactly(size))
                self.is_tls_in_doubt = False
                if reply.header.request_id in request_ids:
                    return reply
        except asyncio.IncompleteReadError:
            raise ConnectionError("it closed the connection") from None
        except DecodeError:
            raise ConnectionError("it sent bytes that are not the bookie protocol") from None
