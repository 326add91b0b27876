"""Reads settings from text in `broker.conf` form and from environment variables, as Pulsar and its image do.

What would start Pulsar starts Turnout, with a warning for a value that cannot be taken as it is. The exception is a
setting for security, which stops the start if Turnout cannot keep it.
"""

import dataclasses
import logging
import math
import re
import typing
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from turnout.config import java_options, properties_file, pulsar_defaults
from turnout.config.listeners import web_listeners
from turnout.config.security import UNSUPPORTED, SecuritySettings
from turnout.config.setting_field import CLOSED
from turnout.config.settings import FIELDS_BY_KEY, SPARK_CONF_PREFIX, Settings
from turnout.config.store_security import (
    BOOKIE_CLUSTER_PREFIX,
    BOOKKEEPER_SPELLINGS,
    BookieClusterSettings,
    StoreSecuritySettings,
    is_java_property,
)
from turnout.errors import BadSettings

log = logging.getLogger(__name__)

_ENVIRONMENT_PREFIX: Final = "PULSAR_PREFIX_"
_BOOLEANS: Final = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "0": False}
_PLAIN_KEY: Final = re.compile(r"[\w.\-]{1,100}")
_JAVA_NUMBER: Final = re.compile(r"([-+]?[\d.]+)[dDfF]?")
_BARE_ZOOKEEPER: Final = re.compile(r"[\w.,;-]+|(?:[\w.-]+|\[[\da-fA-F:]+\]):\d+(?:[,;/].*)?")
_PULSARS_DRIVER: Final = "metadata-store:"
_UNLIMITED: Final = 10**9
_WARN: Final = {"warn": "warning"}
"""As Pulsar's logger calls that level."""

_TLS_PORT_FIELDS: Final = {"brokerServicePort": "tls_port", "webServicePort": "web_tls_port"}
_KNOWN_SPELLINGS: Final = {key.lower(): key for key in (*FIELDS_BY_KEY, *UNSUPPORTED, *BOOKKEEPER_SPELLINGS)}
_SECRETS: Final = {key for key, field in FIELDS_BY_KEY.items() if not field.repr}
_SECURITY_SWITCHES: Final = (
    *("authenticationEnabled", "authorizationEnabled", "tlsRequireTrustedClientCertOnConnect"),
    *("brokerClientTlsEnabled", "encryptionRequireOnProducer"),
    *("bookkeeperTLSClientAuthentication", "bookkeeper_tlsHostnameVerificationEnabled", "bookkeeper_zkEnableSecurity"),
)
"""The switches that leave a broker more open when they fall back to their defaults."""
_STORE_FIELDS: Final = {field.name for field in dataclasses.fields(StoreSecuritySettings)}
_SECURITY_FIELDS: Final = {
    "encryption_required",
    *_STORE_FIELDS,
    *(field.name for field in dataclasses.fields(SecuritySettings)),
}
_CLUSTER_URI: Final = "metadataServiceUri"


class _Given(NamedTuple):
    """A setting's text, and the line or variable that it came from, for error messages."""

    value: str
    place: str


def is_setting_variable(name: str) -> bool:
    """Without the prefix, a variable counts only under the exact name of a key, so no unrelated one is taken."""
    is_key = _KNOWN_SPELLINGS.get(name.lower()) == name or name in pulsar_defaults.defaults() or is_java_property(name)
    return is_key or name.startswith((_ENVIRONMENT_PREFIX, SPARK_CONF_PREFIX, BOOKIE_CLUSTER_PREFIX))


def load_settings(
    defaults: Settings, data: bytes, source: str, environment: Mapping[str, str]
) -> tuple[Settings, list[str]]:
    """Returns the settings, and the keys that have no effect although they differ from Pulsar's defaults."""
    given = _from_file(data, source)
    given |= _from_java_options(environment) | _from_environment(_without_empty_switches(environment, given))
    _translate_former_keys(given, defaults)
    _translate_bookkeepers_keys(given)
    for_clusters = {key: given.pop(key) for key in list(given) if key.startswith(BOOKIE_CLUSTER_PREFIX)}
    values: dict[str, Any] = {"java_properties": _take_java_properties(given)}
    spark_conf, others = dict(defaults.spark_conf), []
    for key, (value, place) in given.items():
        if not value:
            continue
        if key in FIELDS_BY_KEY:
            values[FIELDS_BY_KEY[key].name] = convert(key, value, f"{place}: {key}")
        elif key.startswith(SPARK_CONF_PREFIX):
            spark_conf[key.removeprefix(SPARK_CONF_PREFIX)] = value
        elif not pulsar_defaults.is_default(key, value):
            others.append(key)
    for key, tls_field in _TLS_PORT_FIELDS.items():  # Pulsar's way to serve only TLS is to leave the plain port empty.
        if key in given and not given[key].value and values.get(tls_field, CLOSED) != CLOSED:
            values[FIELDS_BY_KEY[key].name] = CLOSED
    in_force = dataclasses.asdict(defaults) | values
    if fault := _unsupported(others, given, in_force):
        raise BadSettings(fault)
    values["client_tls_obstacle"] = _unsupported(others, given, in_force | {"client_tls": True}, with_place=False)
    others += [f"{item} in advertisedListeners" for item in web_listeners(values.get("advertised_listeners", ""))]
    settings = dataclasses.replace(defaults, spark_conf=tuple(spark_conf.items()), **values)
    others += settings.idle_bookie_keys
    return dataclasses.replace(settings, bookie_clusters=_bookie_clusters(for_clusters, settings, others)), others


def _from_file(data: bytes, source: str) -> dict[str, _Given]:
    given = {}
    for line, key, value, has_separator in properties_file.parse(data):
        key, place = _spelled(key), f"{source}, line {line}"
        if key.startswith(SPARK_CONF_PREFIX):
            given[key] = _Given(_unquoted(value), place)
        elif is_setting_variable(key) or (has_separator and _PLAIN_KEY.fullmatch(key) and value != "="):
            given[key] = _Given(properties_file.unescaped(_without_comment(_unquoted(value))), place)
        elif any(_is_for_security(_spelled(word)) for word in re.findall(r"(\w+)\s*=", f"{key} {value}"[:200])):
            # Such as `export authenticationEnabled=true`, which must not leave the broker open.
            raise BadSettings(f"{place}: expected key=value, with nothing before the key")
        else:
            # The line is left out of the message, as it may be the rest of a secret.
            log.warning("%s is skipped: expected key=value", place)
    return given


def _from_environment(environment: Mapping[str, str]) -> dict[str, _Given]:
    """A variable with the prefix outranks one without."""
    names = sorted(filter(is_setting_variable, environment), key=lambda name: name.startswith(_ENVIRONMENT_PREFIX))
    given = {}
    for name in names:
        key, value = _spelled(name.removeprefix(_ENVIRONMENT_PREFIX)), _unquoted(environment[name].strip())
        # Charts fill unprefixed variables from stored secrets, which may hold any text.
        is_verbatim = name in _SECRETS or key.startswith(SPARK_CONF_PREFIX) or is_java_property(name)
        given[key] = _Given(value if is_verbatim else _without_comment(value), f"the variable {name}")
    return given


def _from_java_options(environment: Mapping[str, str]) -> dict[str, _Given]:
    options = java_options.system_properties(environment)
    return {
        it.name: _Given(it.value, f"the variable {it.variable}")
        for it in options
        if it.value and is_java_property(it.name)
    }


def _take_java_properties(given: dict[str, _Given]) -> tuple[tuple[str, str], ...]:
    return tuple((key, given.pop(key).value) for key in list(given) if is_java_property(key))


def _translate_bookkeepers_keys(given: dict[str, _Given]) -> None:
    for theirs, key in BOOKKEEPER_SPELLINGS.items():
        if (found := given.pop(theirs, None)) and found.value:
            given[key] = found


def _bookie_clusters(
    given: Mapping[str, _Given], broker: Settings, without_effect: list[str]
) -> tuple[BookieClusterSettings, ...]:
    by_label: dict[str, dict[str, _Given]] = {}
    for key, found in given.items():
        label, _, rest = key.removeprefix(BOOKIE_CLUSTER_PREFIX).partition(".")
        by_label.setdefault(label, {})[_spelled(rest)] = found
    clusters = []
    for label, own in by_label.items():
        clusters.append(cluster := _bookie_cluster(label, own, broker))
        idle = [key for key in cluster.security.idle_bookie_keys if key in own]
        without_effect += [f"{BOOKIE_CLUSTER_PREFIX}{label}.{key}" for key in idle]
    return tuple(clusters)


def _bookie_cluster(label: str, given: dict[str, _Given], broker: Settings) -> BookieClusterSettings:
    """An empty value takes back the broker's text. A switch must be turned off in so many words."""
    prefix = f"{BOOKIE_CLUSTER_PREFIX}{label}."
    if not ((uri := given.pop(_CLUSTER_URI, None)) and uri.value):
        raise BadSettings(f"the keys below {prefix} need {prefix}{_CLUSTER_URI}, to say which storage they are for")
    _translate_bookkeepers_keys(given)
    properties = _take_java_properties(given)
    values = {name: getattr(broker, name) for name in _STORE_FIELDS}
    values["java_properties"] += properties
    for key, (value, place) in given.items():
        field = FIELDS_BY_KEY.get(key)
        if not field or field.name not in _STORE_FIELDS - {"configuration_config_path"}:
            raise BadSettings(f"{place}: {prefix}{key} is not a setting for reaching bookies or their ZooKeeper")
        values[field.name] = convert(key, value, f"{place}: {prefix}{key}")
    security = StoreSecuritySettings(**values)
    try:
        security.check_store_security()
    except BadSettings as error:
        raise BadSettings(f"for {prefix[:-1]}, {error}") from None
    config_path = security.metadata_config_path if "metadataStoreConfigPath" in given else ""
    return BookieClusterSettings(label, uri.value, security, config_path, properties)


def _without_empty_switches(environment: Mapping[str, str], file: Mapping[str, _Given]) -> dict[str, str]:
    """A template leaves a variable empty by accident, as Compose does with `authenticationEnabled=${UNSET}`."""
    kept = dict(environment)
    for key in _SECURITY_SWITCHES:
        if key in kept and not _unquoted(kept[key].strip()) and key in file and _BOOLEANS.get(file[key].value.lower()):
            log.warning("the variable %s is empty, so %s holds. Set it to false to turn that off", key, file[key].place)
            del kept[key]
    return kept


def _translate_former_keys(given: dict[str, _Given], defaults: Settings) -> None:
    def value(key: str) -> str:
        return given[key].value if key in given else ""

    # Beside an embedded store they are left over from Pulsar's file, and name servers that have none of its data.
    is_embedded = (value("metadataStoreUrl") or defaults.metadata_url).startswith("sqlite:")
    for former, key in pulsar_defaults.FORMER_KEYS.items():
        if value(former) and not value(key) and not is_embedded:
            text, place = given.pop(former)
            given[key] = _Given(text if text.startswith("zk:") or "://" in text else f"zk:{text}", place)
    if re.fullmatch(r"[1-9]\d*", value("zooKeeperSessionTimeoutMillis")):  # In Pulsar it outranks its successor.
        given["metadataStoreSessionTimeoutMillis"] = given.pop("zooKeeperSessionTimeoutMillis")
    if _BOOLEANS.get(value("replicationTlsEnabled").lower()):
        given["brokerClientTlsEnabled"] = given.pop("replicationTlsEnabled")
    # Pulsar takes a URL without a scheme for ZooKeeper's.
    for key, prefix in (
        ("metadataStoreUrl", ""),
        ("configurationMetadataStoreUrl", ""),
        ("bookkeeperMetadataServiceUri", _PULSARS_DRIVER),
    ):
        if value(key).startswith(prefix) and _BARE_ZOOKEEPER.fullmatch(servers := value(key).removeprefix(prefix)):
            given[key] = given[key]._replace(value=f"{prefix}zk:{servers}")


def _unsupported(
    keys: list[str], given: Mapping[str, _Given], values: Mapping[str, Any], *, with_place: bool = True
) -> str:
    for key in keys:
        if (unsupported := UNSUPPORTED.get(key)) and _BOOLEANS.get(given[key].value.lower(), True):
            switches = [values[name] for name in unsupported.matters_with]
            if not switches or any(switch is not False and switch != CLOSED for switch in switches):
                return f"{given[key].place}: " * with_place + f"{key} is set, but {unsupported.reason}"
    return ""


def _is_for_security(key: str) -> bool:
    return key in UNSUPPORTED or (key in FIELDS_BY_KEY and FIELDS_BY_KEY[key].name in _SECURITY_FIELDS)


def _spelled(key: str) -> str:
    return _KNOWN_SPELLINGS.get(key.lower(), key)


def _without_comment(value: str) -> str:
    """Kept in a path, a comment would name a new, empty store."""
    return _unquoted(re.split(r"\s+#", value)[0])


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def convert(key: str, text: str, what: str, *, strict: bool = False) -> object:
    """`what` begins each message. With `strict`, a value that would be replaced with a warning is refused."""
    field = FIELDS_BY_KEY[key]
    if field.type is str:
        return text
    if field.type is bool:
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        is_lenient = key in pulsar_defaults.defaults() and not _is_for_security(key) and not strict
        return _fall_back(False, f"{what} must be true or false, not {text!r}", is_lenient)
    if choices := typing.get_args(field.type):
        for choice in choices:
            if choice.lower() == (_WARN.get(text.lower(), text) if key == "logLevel" else text).lower():
                return choice
        is_lenient = key in ("replicationStartAt", "tokenPublicAlg") and not strict  # Pulsar takes any text.
        return _fall_back(field.default, f"{what} must be one of {', '.join(choices)}, not {text!r}", is_lenient)
    return _number(key, text, what, strict)


def _number(key: str, text: str, what: str, strict: bool) -> object:
    field = FIELDS_BY_KEY[key]
    try:
        number = int(text) if field.type is int else float(it[1] if (it := _JAVA_NUMBER.fullmatch(text)) else text)
    except ValueError:
        raise BadSettings(f"{what} must be a {'whole ' * (field.type is int)}number, not {text!r}") from None
    kind, (low, high) = type(number), field.metadata["bounds"]
    if low <= number <= high:
        return number
    is_nan = isinstance(number, float) and math.isnan(number)
    pulsar_takes_it = key in pulsar_defaults.defaults() and key not in pulsar_defaults.RANGE_IS_CHECKED and not is_nan
    is_lenient = pulsar_takes_it and not strict
    if number > high:
        return _fall_back(kind(high), f"{what} must be at most {high}, not {text}", is_lenient)
    if number <= 0 and key in pulsar_defaults.OFF_AT_ZERO:
        return kind(_UNLIMITED)
    nearest = kind(low) if low <= 0 or number > 0 else field.default
    return _fall_back(nearest, f"{what} must be at least {low}, not {text}", is_lenient)


def _fall_back(value: object, fault: str, is_lenient: bool) -> object:
    if not is_lenient:
        raise BadSettings(fault)
    log.warning("%s. Pulsar starts with that, so Turnout takes it as %s", fault, str(value).lower())
    return value
