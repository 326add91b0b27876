"""Advertised listeners: the addresses by which clients on different networks reach one broker."""

import re
from typing import Final

import msgspec

from turnout.config.setting_field import listed
from turnout.errors import BadSettings

_ITEM: Final = re.compile(r"([^\s:]+)\s*:\s*(pulsar(\+ssl)?://(?:[\w.-]+|\[[0-9a-f:.]+\]):[0-9]{1,5})/?", re.I)
_WEB_ITEM: Final = re.compile(r"[^\s:]+\s*:\s*https?://\S+", re.I)


class AdvertisedListener(msgspec.Struct, frozen=True, rename="camel"):
    """The addresses that clients get when their lookups name this listener: Pulsar's `AdvertisedListener`."""

    name: str
    url: str | None
    url_tls: str | None


def web_listeners(text: str) -> list[str]:
    """Pulsar takes addresses of the admin API here too. Turnout gives out only `advertisedAddress` for that."""
    return [item for item in listed(text) if _WEB_ITEM.fullmatch(item)]


def parse_listeners(text: str, internal: str) -> tuple[AdvertisedListener, ...]:
    """The internal one comes first."""
    urls: dict[tuple[str, bool], str] = {}
    for item in listed(text):
        if _WEB_ITEM.fullmatch(item):
            continue
        if not (match := _ITEM.fullmatch(item)):
            raise BadSettings(f"advertisedListeners: write {item!r} as name:pulsar://host:port")
        scheme, _, address = match[2].partition(":")
        if urls.setdefault((match[1], bool(match[3])), url := f"{scheme.lower()}:{address}") != url:
            raise BadSettings(f"advertisedListeners gives {match[1]!r} two addresses of one kind")
    names = sorted(dict.fromkeys(name for name, _ in urls), key=lambda name: name != internal)
    if internal and names and internal not in names:
        raise BadSettings(f"internalListenerName is {internal!r}, which advertisedListeners does not list")
    return tuple(AdvertisedListener(name, urls.get((name, False)), urls.get((name, True))) for name in names)
