"""The listening sockets. They are bound before any store is opened, so that a busy port changes nothing."""

import errno
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Final, Self

from turnout.cluster.membership import BrokerInfo, BrokerRef
from turnout.config.listeners import AdvertisedListener, parse_listeners
from turnout.config.process_ports import PORT_KEYS, open_ports
from turnout.config.setting_field import CLOSED
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.net.acceptor import ListeningPort
from turnout.net.tls import ServerTls
from turnout.net.urls import HostAddress, uses_tls

_EVERY_ADDRESS: Final = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Sockets:
    """The bound ports of one broker, and the URLs under which it advertises them."""

    wire: list[ListeningPort]
    web: list[ListeningPort]
    """Each has a plain port, a TLS port, or both in that order."""
    host: str
    listeners: tuple[AdvertisedListener, ...]

    @classmethod
    def bind(cls, settings: Settings) -> Self:
        address, host = settings.bind_address, advertised_host(settings)

        def ports(scheme: str, number: int, option: str) -> list[ListeningPort]:
            if number == CLOSED:
                return []
            tls = ServerTls(settings, is_web=scheme == "https") if uses_tls(f"{scheme}:") else None
            bound = on_failure.enter_context(_listen(address, number, option))
            return [ListeningPort(bound, HostAddress(scheme, host, bound.getsockname()[1]).url, tls)]

        with ExitStack() as on_failure:
            wire = ports("pulsar", settings.port, "--port or brokerServicePort")
            wire += ports("pulsar+ssl", settings.tls_port, "brokerServicePortTls")
            web = ports("http", settings.web_port, "--web-port or webServicePort")
            web += ports("https", settings.web_tls_port, "webServicePortTls")
            on_failure.pop_all()
        return cls(wire, web, host, parse_listeners(settings.advertised_listeners, settings.internal_listener))

    @property
    def service_url(self) -> str:
        return self.wire[0].url

    @property
    def web_url(self) -> str:
        return self.web[0].url

    @property
    def ports(self) -> dict[str, int]:
        """By their keys in the settings."""
        urls = (port.url for port in (*self.wire, *self.web))
        return {PORT_KEYS[url.partition(":")[0]]: int(url.rpartition(":")[2]) for url in urls}

    @property
    def urls(self) -> dict[str, str | None]:
        """As in a cluster's record."""
        return {
            key + suffix: next((port.url for port in ports if bool(port.tls) == bool(suffix)), None)
            for key, ports in (("serviceUrl", self.web), ("brokerServiceUrl", self.wire))
            for suffix in ("", "Tls")
        }

    @property
    def broker(self) -> BrokerInfo:
        internal = self.listeners[0] if self.listeners else AdvertisedListener("", None, None)
        return BrokerInfo(
            BrokerRef(self.web_url.partition("://")[2], ""),
            internal.url or self.service_url,
            self.web_url,
            service_url_tls=internal.url_tls or self.urls["brokerServiceUrlTls"],
            web_url_tls=self.urls["serviceUrlTls"],
            listeners=self.listeners,
        )


def advertised_host(settings: Settings) -> str:
    address = settings.bind_address
    return settings.advertised_address or (socket.getfqdn() if address in _EVERY_ADDRESS else address)


def check_ports_free(brokers: Sequence[Settings]) -> None:
    """So that none of several brokers changes a store if another's port is busy."""
    for number, settings in enumerate(brokers):
        for key, port in open_ports(settings).items():
            _listen(settings.bind_address, port, f"{key} or --port-step: broker {number} would use it").close()


def _listen(address: str, port: int, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except (OSError, TypeError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise BadSettings(f"port {port} on {address} is in use. Choose another with {option}") from None
        raise BadSettings(f"cannot listen on {address!r}, port {port}: {error}") from None
