"""The official client library, as `turnout client` uses it: with failures that come out as one line.

The library does the producing and consuming, since it has batching, chunking, partitions, patterns and schemas.
Turnout's own `ClientSession` only tries the login first.
"""

import contextlib
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

from turnout.client.credentials import Credentials, connect_failure
from turnout.errors import Unavailable
from turnout.net.urls import SERVICE_SCHEMES, HostAddress, first_to_answer, join_hosts, parse_url, split_hosts
from turnout.protocol.client_session import ClientSession, LoginRefused

_PROBE_TIMEOUT_S: Final = 10
_MAX_ANSWER_BYTES: Final = 2**16
_REFUSAL: Final = re.compile(r"(?:error response from server|error): \w+ \((.+)\) -- req_id|error: \w+ msg: (.+)")


class _Unreachable(Unavailable):
    """Another of the URL's hosts may answer."""


def parse_service_url(url: str) -> list[HostAddress]:
    hosts = [parse_url(each, SERVICE_SCHEMES) for each in split_hosts(url)]
    # The library is given only hosts and ports, so a path or anything else would be dropped in silence.
    if not all(hosts) or not re.fullmatch(r"[a-z+]+://[\w.,:\[\]-]+/*", url):
        raise ValueError("write it as pulsar://host:port")
    return list(filter(None, hosts))


@dataclass(frozen=True)
class OfficialClient:
    """The URL and the login of `turnout client`. `connect` makes a `pulsar.Client` of them."""

    hosts: Sequence[HostAddress]
    credentials: Credentials

    @contextlib.contextmanager
    def connect(self, purpose: str) -> Iterator[Any]:
        import pulsar

        first_to_answer(self.hosts, self._probe, _Unreachable)
        url = join_hosts([host.url for host in self.hosts])
        options = self.credentials.for_official_client()
        # The library's exceptions carry only a code. The broker's reason goes to its log.
        with tempfile.NamedTemporaryFile("r", prefix="turnout-client-", errors="replace") as log:
            logger = pulsar.FileLogger(pulsar.LoggerLevel.Warn, log.name)
            try:
                with contextlib.closing(pulsar.Client(url, logger=logger, **options)) as client:
                    yield client
            except pulsar.PulsarException as error:
                reasons = [match[1] or match[2] for match in _REFUSAL.finditer(log.read())]
                raise Unavailable(f"cannot {purpose}: {reasons[-1] if reasons else error}") from None

    def _probe(self, address: HostAddress) -> None:
        """The library would try a closed port or a wrong login for half a minute, and then report a timeout."""
        try:
            with socket.create_connection((address.host, address.port), _PROBE_TIMEOUT_S) as plain:
                tls = self.credentials.context() if address.is_tls else None
                with tls.wrap_socket(plain, server_hostname=address.host) if tls else plain as connection:
                    self._log_in(connection, address)
        except ConnectionRefusedError:
            raise _Unreachable(f"nothing listens at {address.url}. Start a broker there, or give --url.") from None
        except (OSError, UnicodeError) as error:
            raise _Unreachable(f"cannot reach {address.url}: {connect_failure(error)}") from None

    def _log_in(self, connection: socket.socket, address: HostAddress) -> None:
        session = ClientSession(self.credentials.method, self.credentials.proof, address.is_tls, _MAX_ANSWER_BYTES)
        connection.sendall(session.connect("Turnout"))
        while not session.error and (data := connection.recv(_MAX_ANSWER_BYTES)):
            for event in session.receive(data):
                if isinstance(event, LoginRefused):
                    raise Unavailable(f"{address.url} refuses the connection: {event.reason}")
                return
        raise ConnectionError("it does not answer in Pulsar's protocol. Is it a web port, or one for TLS?")
