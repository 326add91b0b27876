"""Works out a running broker's next settings, from dynamic settings or from a file that was read again. No I/O."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from turnout.config import properties_file, pulsar_defaults
from turnout.config.loader import convert
from turnout.config.setting_field import CLOSED, Change
from turnout.config.settings import FIELDS_BY_KEY, SPARK_CONF_PREFIX, Settings
from turnout.config.store_security import BOOKIE_CLUSTER_PREFIX
from turnout.errors import BadSettings

DYNAMIC_KEYS: Final = tuple(
    sorted(key for key, field in FIELDS_BY_KEY.items() if field.metadata["change"] is Change.DYNAMIC)
)
MAX_VALUE_CHARACTERS: Final = 4096
_HIDDEN: Final = "(hidden)"
_ONLY_PATHS: Final = re.compile(r"file:.+|tls(Cert|Key)File:[^,]+,\s*tls(Cert|Key)File:[^,]+")
_SECRET_NAME: Final = re.compile("password|secret|parameters|token|credential", re.IGNORECASE)
_PLAIN_NUMBER: Final = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_GUARDING: Final = (
    *("defaultRetentionTimeInMinutes", "defaultRetentionSizeInMB", "brokerDeduplicationEnabled"),
    *("brokerDeleteInactiveTopicsMaxInactiveDurationSeconds", "encryptionRequireOnProducer"),
    *("tokenAuthClaim", "tokenAudienceClaim", "tokenAudience"),
)
"""Falling back to its default, each of these can delete messages, store them twice, or admit other clients."""
_FAMILIES: Final = {
    "spark_conf": f"{SPARK_CONF_PREFIX}*",
    "bookie_clusters": f"{BOOKIE_CLUSTER_PREFIX}*",
    "java_properties": "zookeeper.* and other Java properties",
}
"""The fields that are made from many keys."""


def as_text(value: object) -> str:
    """As it would be written in `broker.conf`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def why_not_dynamic(key: str) -> str | None:
    if key in DYNAMIC_KEYS:
        return None
    if field := FIELDS_BY_KEY.get(key):
        then = "send each broker SIGHUP" if field.metadata["change"] is Change.RELOAD else "restart the brokers"
        return f"{key} is not a dynamic setting. Change it in the settings file, and {then}"
    fault = f"{key} has no effect in Turnout" if key in pulsar_defaults.defaults() else f"{key[:100]!r} is no setting"
    return f"{fault}. `turnout admin brokers list-dynamic-config` lists the dynamic settings"


def text_to_store(key: str, text: str) -> str:
    """Checks a dynamic setting's value by itself, and spells it so that Apache Pulsar reads it the same way."""
    if not (text := text.strip()) or len(text) > MAX_VALUE_CHARACTERS or not text.isprintable():
        raise BadSettings(f"{key} must have from 1 to {MAX_VALUE_CHARACTERS} printable characters")
    if not FIELDS_BY_KEY[key].repr and not _ONLY_PATHS.fullmatch(text):
        raise BadSettings(
            f"{key} would be kept in the metadata store, so it must not hold a secret. Put the secret into a file "
            "on every broker, and give file:PATH, or tlsCertFile:PATH,tlsKeyFile:PATH"
        )
    value = convert(key, text, key, strict=True)
    return text if _PLAIN_NUMBER.fullmatch(text) and not isinstance(value, bool) else as_text(value)


def shown(key: str, text: str) -> str:
    """A stored value without its secret. Apache Pulsar stores whatever it is given."""
    is_secret = not FIELDS_BY_KEY[key].repr if key in FIELDS_BY_KEY else _SECRET_NAME.search(key)
    return _HIDDEN if is_secret and not _ONLY_PATHS.fullmatch(text) else text


def with_dynamic(
    configured: Settings, stored: Mapping[str, str], check: Callable[[Settings], object]
) -> tuple[Settings, dict[str, str]]:
    """Returns the settings in force, and for each stored value that is left out, the reason. It never raises.

    `check` raises `BadSettings` for settings that this broker cannot use.
    """
    values: dict[str, object] = {}
    ignored: dict[str, str] = {}
    for key, text in sorted(stored.items()):
        if key not in DYNAMIC_KEYS:
            ignored[key] = "it is not a dynamic setting" if key in FIELDS_BY_KEY else "Turnout has no such setting"
        elif text := text.strip():
            try:
                values[key] = convert(key, text, key)
            except BadSettings as error:
                ignored[key] = str(error)

    def changed(settings: Settings, keys: Iterable[str]) -> Settings:
        changes: dict[str, Any] = {FIELDS_BY_KEY[key].name: values[key] for key in keys}
        check(result := dataclasses.replace(settings, **changes))
        return result

    try:
        return changed(configured, values), ignored  # Some are right only together, as a plugin and its parameters.
    except BadSettings:
        settings = configured
    for key in values:
        try:
            settings = changed(settings, [key])
        except BadSettings as error:
            ignored[key] = str(error)
    return settings, ignored


def with_reloaded(running: Settings, fresh: Settings, held_back: Iterable[str] = ()) -> Settings:
    """`running`, with each value of `fresh` that needs no restart and is not `held_back`."""
    keys = {key for key, field in FIELDS_BY_KEY.items() if field.metadata["change"] is not Change.RESTART}
    if fresh.client_tls and running.web_tls_port == CLOSED:
        keys.remove("brokerClientTlsEnabled")  # Brokers could not call each other until they have their TLS ports.
    names = [FIELDS_BY_KEY[key].name for key in keys.difference(held_back)]
    changes = {name: getattr(fresh, name) for name in (*names, "client_tls_obstacle")}
    try:
        return dataclasses.replace(running, **changes)
    except BadSettings as error:
        raise BadSettings(f"the new values do not fit the settings that only a restart can change: {error}") from None


def check_not_cut_short(before: Settings, after: Settings, data: bytes, source: str) -> None:
    """A file that is half written is still a valid one. So a setting that guards data or access may not just vanish.

    `after` was read from `data`, and `before` from the same file earlier.
    """
    present, changed = {each.key.lower() for each in properties_file.parse(data)}, differing_keys(before, after)
    if changed and not data:
        raise BadSettings(f"{source} is empty. To put every setting back to its default, leave a comment in it")
    for key in _GUARDING:
        if key in changed and key.lower() not in present:
            raise BadSettings(
                f"{source} no longer sets {key}, as if it had been cut short. If you want the default, write "
                f"{key}={as_text(getattr(after, FIELDS_BY_KEY[key].name))}"
            )


def differing_keys(one: Settings, other: Settings) -> list[str]:
    keys = {field.name: key for key, field in FIELDS_BY_KEY.items()} | _FAMILIES
    return [key for name, key in keys.items() if getattr(one, name) != getattr(other, name)]


def describe(key: str, before: Settings, after: Settings) -> str:
    """For the log, so it gives no value that may be a secret."""
    field = FIELDS_BY_KEY[key]
    if not field.repr or key == "tokenPublicKey":  # That may be a whole key, or by mistake a private one.
        return f"{key} has changed"
    old, new = (as_text(getattr(each, field.name)) or "nothing" for each in (before, after))
    return f"{key} has changed from {old} to {new}"
