"""The values that flags and arguments take, written as Pulsar's tools write them."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Final, get_args

import click

from turnout.errors import BadRequest
from turnout.model.archives import checked_url
from turnout.protocol.names import NamespaceName, TopicName, check_free_name, check_name

_SECONDS: Final = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_BYTES: Final = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}
_LATEST: Final = 2**63 - 1


class ValueType(click.ParamType):  # type: ignore[type-arg]  # Click 8.2's is not generic.
    """Makes a type of a function that raises ValueError, so that a bad value is wrong usage."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _quantity(units: Mapping[str, int], examples: str, text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]{1,9})?)([a-z]*)", text.strip().lower())
    if not match or match[2] not in units or (count := Fraction(match[1]) * units[match[2]]) > _LATEST:
        raise ValueError(f"{text!r} is not like {examples}")
    if 0 < count < 1:
        raise ValueError(f"{text!r} would be rounded down to 0")
    return int(count)


_duration: Final = functools.partial(_quantity, _SECONDS, "30s, 10m, 3h, 2d or 5w")
_size: Final = functools.partial(_quantity, _BYTES, "4096, 512K, 50M or 3G")


def _limit(parse: Callable[[str], int], unit: int, unit_name: str, text: str) -> int:
    if text.strip() == "-1":
        return -1
    # Pulsar rounds this down to 0, which keeps nothing.
    if 0 < (count := parse(text)) < unit:
        raise ValueError(f"{text!r} is less than {unit_name}, the smallest limit")
    return count // unit


def _milliseconds(text: str) -> int:
    return _duration(text) * 1000


def _position(text: str) -> dict[str, int]:
    named = {"earliest": "-1:-1", "latest": f"{_LATEST}:{_LATEST}"}
    if not (match := re.fullmatch(r"(-1|[0-9]{1,19}):(-1|[0-9]{1,19})", named.get(text.lower(), text))):
        raise ValueError(f"{text!r} is not earliest, latest or ledgerId:entryId")
    return {"ledgerId": int(match[1]), "entryId": int(match[2])}


def _pairs(text: str) -> dict[str, str]:
    # A comma starts a new pair only if a key follows it, so that a value may hold commas.
    pairs = [item.partition("=") for item in re.split(r",(?=[^,=]+=)", _text(text))]
    if not all(key and separator for key, separator, _ in pairs):
        raise ValueError(f"{text!r} is not like key=value")
    return {key: value for key, _, value in pairs}


def _text(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    return text


def _bundle(text: str) -> str:
    if not re.fullmatch(r"0x[0-9a-fA-F]{8}_0x[0-9a-fA-F]{8}", text):
        raise ValueError(f"{text!r} is not like 0x00000000_0x40000000")
    return text.lower()


def _broker(text: str) -> str:
    if not re.fullmatch(r"[^/\s]+:[0-9]+", address := re.sub(r"^https?://|/$", "", text)):
        raise ValueError(f"{text!r} is not host:webPort, as `brokers list` shows it")
    return address


def _archive_url(text: str) -> str:
    """A URL that holds a secret is refused before it is sent anywhere."""
    try:
        return checked_url(_text(text))
    except BadRequest as error:
        raise ValueError(str(error)) from None


def _file(text: str) -> bytes:
    try:
        return Path(text).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {text}: {error.strerror}") from None


def _json_file(text: str) -> object:
    try:
        return json.loads(_file(text))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{text} is not JSON: {error}") from None


def name(kind: str) -> ValueType:
    return ValueType("name", functools.partial(check_name, kind))


def one_of(literal: object) -> "click.Choice[str]":
    return click.Choice(get_args(literal))


def merged(pairs: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Of a flag that takes `PAIRS` and may be repeated."""
    return {key: value for each in pairs for key, value in each.items()}


TEXT: Final = ValueType("text", _text)
TOPIC: Final = ValueType("topic", TopicName.parse_any)
NAMESPACE: Final = ValueType("tenant/namespace", NamespaceName.parse)
SUBSCRIPTION: Final = ValueType("name", functools.partial(check_free_name, "subscription"))
BUNDLE: Final = ValueType("bundle", _bundle)
BROKER: Final = ValueType("host:port", _broker)
ARCHIVE_URL: Final = ValueType("url", _archive_url)
NAMES: Final = ValueType("a,b", lambda text: [each.strip() for each in text.split(",") if each.strip()])
PAIRS: Final = ValueType("key=value", _pairs)
POSITION: Final = ValueType("position", _position)
SECONDS: Final = ValueType("time", _duration)
BYTES: Final = ValueType("size", _size)
BYTES_LIMIT: Final = ValueType("size", functools.partial(_limit, _size, 1, "a byte"))
SECONDS_LIMIT: Final = ValueType("time", functools.partial(_limit, _duration, 1, "a second"))
MILLISECONDS_LIMIT: Final = ValueType("time", functools.partial(_limit, _milliseconds, 1, "a millisecond"))
MINUTES_LIMIT: Final = ValueType("time", functools.partial(_limit, _duration, 60, "a minute"))
MEGABYTES_LIMIT: Final = ValueType("size", functools.partial(_limit, _size, 2**20, "1M"))
FILES: Final = ValueType("paths", lambda text: [_file(path) for path in text.split(",")])
JSON_FILE: Final = ValueType("path", _json_file)
