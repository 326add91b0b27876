"""The two listening sockets. They are bound before any store is opened, so that a busy port changes nothing."""

import errno
import socket
from dataclasses import dataclass
from typing import Final, Self

from turnout.model.errors import BadSettings
from turnout.model.settings import Settings

_EVERY_ADDRESS: Final = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Sockets:
    wire: socket.socket
    web: socket.socket
    host: str
    """As clients write it in a URL."""

    @classmethod
    def bind(cls, settings: Settings) -> Self:
        address = settings.bind_address
        host = settings.advertised_address or (socket.getfqdn() if address in _EVERY_ADDRESS else address)
        wire = _listen(address, settings.port, "--port or brokerServicePort")
        try:
            web = _listen(address, settings.web_port, "--web-port or webServicePort")
        except BadSettings:
            wire.close()
            raise
        return cls(wire, web, f"[{host}]" if ":" in host else host)

    @property
    def broker_id(self) -> str:
        return f"{self.host}:{self.web.getsockname()[1]}"

    @property
    def service_url(self) -> str:
        return f"pulsar://{self.host}:{self.wire.getsockname()[1]}"

    @property
    def web_url(self) -> str:
        return f"http://{self.broker_id}"


def _listen(address: str, port: int, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except (OSError, TypeError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise BadSettings(f"port {port} on {address} is in use. Choose another with {option}") from None
        raise BadSettings(f"cannot listen on {address!r}, port {port}: {error}") from None
