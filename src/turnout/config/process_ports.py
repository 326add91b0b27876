"""The ports of several broker processes that are made from one set of settings."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, Final

from turnout.config.listeners import parse_listeners
from turnout.config.setting_field import CLOSED, listed
from turnout.config.settings import FIELDS_BY_KEY, Settings
from turnout.errors import BadSettings

PORT_KEYS: Final = {
    "pulsar": "brokerServicePort",
    "pulsar+ssl": "brokerServicePortTls",
    "http": "webServicePort",
    "https": "webServicePortTls",
}
"""By the scheme of the port's URL."""
_FIELDS: Final = {key: FIELDS_BY_KEY[key].name for key in PORT_KEYS.values()}
_HIGHEST_PORT: Final = 65535
_LISTENER_PORT: Final = re.compile(r"(?<=:)[0-9]+(?=/?$)")


def open_ports(settings: Settings) -> dict[str, int]:
    """By key. A port that is 0 has yet to be chosen."""
    return {key: port for key, field in _FIELDS.items() if (port := getattr(settings, field)) != CLOSED}


def with_ports(settings: Settings, ports: dict[str, int]) -> Settings:
    changes: dict[str, Any] = {_FIELDS[key]: port for key, port in ports.items()}
    return dataclasses.replace(settings, **changes)


def on_free_ports(settings: Settings) -> Settings:
    return with_ports(settings, dict.fromkeys(open_ports(settings), 0))


def further_standalone_brokers(first: Settings, count: int) -> dict[int, Settings]:
    """By their numbers, from 1. They take free ports, except where an advertised listener must lead to a port.

    Those ports, and the listeners, then follow the first broker's.
    """
    if not parse_listeners(first.advertised_listeners, first.internal_listener):
        return dict.fromkeys(range(1, count), on_free_ports(first))
    binary = {key: port for key, port in open_ports(first).items() if key.startswith("broker")}
    brokers = settings_per_process(with_ports(on_free_ports(first), binary), count, step=len(binary))
    return dict(list(enumerate(brokers))[1:])


def check_ports_differ(settings: Settings) -> None:
    ports = [port for port in open_ports(settings).values() if port]
    if twice := [port for port in ports if ports.count(port) > 1]:
        raise BadSettings(f"port {twice[0]} is given twice. The binary protocol and the admin API each need their own")


def settings_per_process(settings: Settings, count: int, step: int) -> list[Settings]:
    """Process `n`, from 0, adds `n * step` to each port and to that of each advertised listener. A 0 stays 0.

    Raises `BadSettings` unless each process then has addresses of its own.
    """
    check_ports_differ(settings)
    has_listeners = parse_listeners(settings.advertised_listeners, settings.internal_listener)
    if count > 1 and has_listeners and 0 in (settings.port, settings.tls_port):
        raise BadSettings(
            f"{count} processes cannot share advertisedListeners while the binary protocol's port is 0, "
            "since no listener could lead to it. Give brokerServicePort and brokerServicePortTls fixed numbers"
        )
    for _, port, name in _addresses(settings):
        if (last := port + (count - 1) * step) > _HIGHEST_PORT:
            raise BadSettings(
                f"{name} of broker {count - 1} would be {last}, and ports end at {_HIGHEST_PORT}. "
                "Choose a lower port or a smaller --port-step"
            )
    if clash := _clash(settings, count, step):
        room = (_HIGHEST_PORT - max(port for _, port, _ in _addresses(settings))) // (count - 1)
        better = next((each for each in range(1, room + 1) if not _clash(settings, count, each)), None)
        raise BadSettings(
            f"{clash}. Set the ports further apart" + (f", or use --port-step {better}" if better else "")
        )
    return [settings, *(_shifted(settings, number * step) for number in range(1, count))]


def _addresses(settings: Settings) -> Iterator[tuple[str, int, str]]:
    """The host, port and name of each fixed port. The host of one that the broker binds is empty."""
    yield from (("", port, key) for key, port in open_ports(settings).items() if port)
    for listener in parse_listeners(settings.advertised_listeners, settings.internal_listener):
        for url in filter(None, (listener.url, listener.url_tls)):
            host, _, port = url.partition("://")[2].rpartition(":")
            kind = "TLS port" if url == listener.url_tls else "port"
            yield host.lower(), int(port), f"the {kind} of the advertised listener {listener.name!r}"


def _clash(settings: Settings, count: int, step: int) -> str | None:
    users: dict[tuple[str, int], tuple[int, str]] = {}
    for host, first_port, name in _addresses(settings):
        for number in range(count):
            port = first_port + number * step
            other, other_name = users.setdefault((host, port), (number, name))
            if other != number:
                return f"{port} would be both {other_name} of broker {other} and {name} of broker {number}"
    return None


def _shifted(settings: Settings, by: int) -> Settings:
    listeners = (
        _LISTENER_PORT.sub(lambda port: str(int(port[0]) + by), item) for item in listed(settings.advertised_listeners)
    )
    ports = {key: port and port + by for key, port in open_ports(settings).items()}
    return dataclasses.replace(with_ports(settings, ports), advertised_listeners=",".join(listeners))
