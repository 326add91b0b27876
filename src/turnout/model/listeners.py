"""Advertised listeners: the addresses by which clients on different networks reach one broker."""

import re
from typing import Final

import msgspec

from turnout.model.errors import BadSettings
from turnout.model.setting_keys import listed

_ITEM: Final = re.compile(r"([\w.-]+)\s*:\s*(pulsar(\+ssl)?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):[0-9]{1,5})/?")


class Listener(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    url: str | None
    url_tls: str | None


def parse_listeners(text: str, internal: str) -> tuple[Listener, ...]:
    """The internal one comes first."""
    urls: dict[tuple[str, bool], str] = {}
    for item in listed(text):
        if not (match := _ITEM.fullmatch(item)):
            raise BadSettings(f"advertisedListeners: write {item!r} as name:pulsar://host:port")
        if urls.setdefault((match[1], bool(match[3])), match[2]) != match[2]:
            raise BadSettings(f"advertisedListeners gives {match[1]!r} two addresses of one kind")
    names = sorted(dict.fromkeys(name for name, _ in urls), key=lambda name: name != internal)
    if internal and internal not in names:
        raise BadSettings(f"internalListenerName is {internal!r}, which advertisedListeners does not list")
    return tuple(Listener(name, urls.get((name, False)), urls.get((name, True))) for name in names)
