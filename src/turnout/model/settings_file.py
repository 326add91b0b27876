"""Reads settings from text in `broker.conf` form and from `PULSAR_PREFIX_<key>` variables."""

import codecs
import dataclasses
import math
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Final

from turnout.model.errors import BadSettings
from turnout.model.security_settings import UNSUPPORTED
from turnout.model.setting_keys import CLOSED
from turnout.model.settings import FIELDS_BY_KEY, SPARK_CONF_PREFIX, Settings

_ENVIRONMENT_PREFIX: Final = "PULSAR_PREFIX_"
_LINE: Final = re.compile(r"([\w.\-]+)\s*[=:]\s*(.*)")
_BOOLEANS: Final = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_TLS_TWINS: Final = {"brokerServicePort": "tls_port", "webServicePort": "web_tls_port"}
_KNOWN_SPELLINGS: Final = {key.lower(): key for key in (*FIELDS_BY_KEY, *UNSUPPORTED)}


def load_settings(
    defaults: Settings, data: bytes, source: str, environment: Mapping[str, str]
) -> tuple[Settings, list[str]]:
    """Returns the settings, and the keys that were given a value but have no effect."""
    given = {key: (value, f"{source}, line {number}") for number, key, value in _pairs(_text(data), source)}
    for name, value in environment.items():
        if name.startswith(_ENVIRONMENT_PREFIX):
            given[_spelled(name.removeprefix(_ENVIRONMENT_PREFIX))] = (_unquoted(value.strip()), name)

    values: dict[str, Any] = {}
    spark_conf, without_effect = dict(defaults.spark_conf), []
    for key, (value, place) in given.items():
        if not value:
            continue
        if key in FIELDS_BY_KEY:
            values[FIELDS_BY_KEY[key].name] = _convert(FIELDS_BY_KEY[key], value, f"{place}: {key}")
        elif key.startswith(SPARK_CONF_PREFIX):
            spark_conf[key.removeprefix(SPARK_CONF_PREFIX)] = value
        elif key not in UNSUPPORTED:
            without_effect.append(key)
        elif _BOOLEANS.get(value.lower(), True) and value != UNSUPPORTED[key][0]:
            raise BadSettings(f"{place}: {key} is set, but {UNSUPPORTED[key][1]}")
    for key, twin in _TLS_TWINS.items():  # Pulsar's way to serve only TLS is to leave the plain port empty.
        if key in given and not given[key][0] and values.get(twin, CLOSED) != CLOSED:
            values[FIELDS_BY_KEY[key].name] = CLOSED
    return dataclasses.replace(defaults, spark_conf=tuple(spark_conf.items()), **values), without_effect


def _text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # What Java assumes of a properties file.


def _pairs(text: str, source: str) -> Iterator[tuple[int, str, str]]:
    continued = ""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text + "\n"), 1):
        line, continued = continued + line.strip(), ""
        if not line or line[0] in "#!":
            continue
        if line.endswith("\\"):
            continued = line[:-1]
        elif match := _LINE.fullmatch(line):
            yield number, _spelled(match[1]), _unquoted(match[2])
        else:
            # The line is left out of the message, as it may be the rest of a secret.
            raise BadSettings(f"{source}, line {number}: expected key=value")


def _spelled(key: str) -> str:
    return _KNOWN_SPELLINGS.get(key.lower(), key)


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def _convert(field: dataclasses.Field[Any], text: str, what: str) -> object:
    text = _unquoted(re.split(r"\s+#", text)[0])  # Kept in a path, a comment would name a new, empty store.
    if field.type is str:
        return text
    if field.type is bool:
        if text.lower() not in _BOOLEANS:
            raise BadSettings(f"{what} must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    if choices := typing.get_args(field.type):
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise BadSettings(f"{what} must be one of {', '.join(choices)}, not {text!r}")
    try:
        number = int(text) if field.type is int else float(text)
    except ValueError:
        raise BadSettings(f"{what} must be a {'whole ' * (field.type is int)}number, not {text!r}") from None
    low, high = field.metadata["bounds"]
    if (isinstance(number, float) and math.isnan(number)) or not low <= number <= high:
        bound = f"at most {high}" if number > high else f"at least {low}"
        raise BadSettings(f"{what} must be {bound}, not {text}")
    return number
