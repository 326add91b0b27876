"""A connection of the official client, whose failures come out as one line."""

import contextlib
import re
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import urlsplit

from turnout.client.credentials import Credentials, tls_failure
from turnout.errors import Unavailable
from turnout.protocol.frames import PROTOCOL_VERSION, FrameParser, encode
from turnout.protocol.pb.wire_pb2 import Connect

_PROBE_TIMEOUT_S: Final = 10
_MAX_GREETING_BYTES: Final = 2**16
_REFUSAL: Final = re.compile(r"(?:error response from server|error): \w+ \((.+)\) -- req_id|error: \w+ msg: (.+)")


def parse_service_url(url: str) -> list[str]:
    """Returns a URL for each host."""
    scheme, _, hosts = url.rstrip("/").partition("://")
    port = {"pulsar": 6650, "pulsar+ssl": 6651}.get(scheme)
    matches = [re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?", host) for host in hosts.split(",")]
    urls = [f"{scheme}://{match[1]}:{match[2] or port}" for match in matches if match and int(match[2] or 0) < 2**16]
    if not port or len(urls) < len(matches):
        raise ValueError("write it as pulsar://host:port")
    return urls


@dataclass(frozen=True)
class ClientSession:
    urls: Sequence[str]
    credentials: Credentials

    @contextlib.contextmanager
    def connect(self, purpose: str) -> Iterator[Any]:
        import pulsar

        self._probe()
        url = ",".join([self.urls[0], *(each.partition("://")[2] for each in self.urls[1:])])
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

    def _probe(self) -> None:
        """The library would try a closed port or a wrong login for half a minute, and then report a timeout."""
        for url in self.urls:
            parts = urlsplit(url)
            try:
                with socket.create_connection((parts.hostname, parts.port or 0), _PROBE_TIMEOUT_S) as plain:
                    tls = self.credentials.context() if parts.scheme == "pulsar+ssl" else None
                    with tls.wrap_socket(plain, server_hostname=parts.hostname) if tls else plain as link:
                        self._log_in(link, url)
            except ConnectionRefusedError:
                failure = f"nothing listens at {url}. Start a broker there, or give --url."
            except (OSError, UnicodeError) as error:
                failure = f"cannot reach {url}: {tls_failure(error) or getattr(error, 'strerror', None) or error}"
            else:
                return
        raise Unavailable(failure)

    def _log_in(self, link: socket.socket, url: str) -> None:
        greeting = Connect(client_version="Turnout", protocol_version=PROTOCOL_VERSION)
        greeting.auth_method, greeting.auth_data = self.credentials.method, self.credentials.proof()
        link.sendall(encode(connect=greeting))
        parser = FrameParser(_MAX_GREETING_BYTES)
        while not parser.error and (data := link.recv(_MAX_GREETING_BYTES)):
            for command, _ in parser.feed(data):
                if command.HasField("error"):
                    raise Unavailable(f"{url} refuses the connection: {command.error.reason}")
                return
        raise ConnectionError("it does not answer in Pulsar's protocol. Is it a web port, or one for TLS?")
