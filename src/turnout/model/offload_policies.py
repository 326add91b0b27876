"""When a topic's ledgers are offloaded, and to which archive: Pulsar's `OffloadPoliciesImpl`. No I/O.

It is no row of the policy table, because each of its fields is taken from the first level that sets that field. A
*level* is a topic's or a namespace's JSON. Apache Pulsar may have stored credentials in one, so whatever shows or
copies a level goes through `usable` or `without_credentials`.
"""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import msgspec

from turnout.config.settings import Settings
from turnout.errors import BadRequest, PreconditionFailed
from turnout.model import lenient_json

Json = dict[str, Any]

KEY: Final = "offload_policies"
THRESHOLD_BYTES: Final = "managedLedgerOffloadThresholdInBytes"
THRESHOLD_S: Final = "managedLedgerOffloadThresholdInSeconds"
DELETION_LAG_MS: Final = "managedLedgerOffloadDeletionLagInMillis"
DRIVER: Final = "managedLedgerOffloadDriver"
BUCKET: Final = "managedLedgerOffloadBucket"
DRIVERS: Final = ("S3", "aws-s3", "google-cloud-storage", "filesystem", "azureblob", "aliyun-oss")


class OlderField(NamedTuple):
    """A key of a namespace's JSON that Pulsar still reads where `offload_policies` lacks the number."""

    key: str
    unset: int | None


OLDER_FIELDS: Final = {
    THRESHOLD_BYTES: OlderField("offload_threshold", -1),
    THRESHOLD_S: OlderField("offload_threshold_in_seconds", -1),
    DELETION_LAG_MS: OlderField("offload_deletion_lag_ms", None),
}
KEYS: Final = (KEY, *(each.key for each in OLDER_FIELDS.values()))

_BUCKETS: Final = (BUCKET, "s3ManagedLedgerOffloadBucket", "gcsManagedLedgerOffloadBucket", "fileSystemURI")
_READ_PRIORITY: Final = "managedLedgerOffloadedReadPriority"
_ARCHIVE_FIRST: Final = "TIERED_STORAGE_FIRST"
_EXTRA: Final = "managedLedgerExtraConfigurations"
_CREDENTIALS: Final = (
    *("s3ManagedLedgerOffloadCredentialId", "s3ManagedLedgerOffloadCredentialSecret", "s3ManagedLedgerOffloadRole"),
    *("gcsManagedLedgerOffloadServiceAccountKeyFile", _EXTRA),
)
"""The last is handed to Pulsar's offloader as it is, and often holds some."""
_PULSARS_DEFAULTS: Final = {
    "offloadersDirectory": "./offloaders",
    "managedLedgerOffloadMaxThreads": 2,
    "managedLedgerOffloadReadThreads": 2,
    "managedLedgerOffloadPrefetchRounds": 1,
    "s3ManagedLedgerOffloadMaxBlockSizeInBytes": 64 * 2**20,
    "s3ManagedLedgerOffloadReadBufferSizeInBytes": 2**20,
    "s3ManagedLedgerOffloadRoleSessionName": "pulsar-s3-offload",
    "gcsManagedLedgerOffloadMaxBlockSizeInBytes": 128 * 2**20,
    "gcsManagedLedgerOffloadReadBufferSizeInBytes": 2**20,
}
_KINDS: Final[dict[str, type]] = {
    **dict.fromkeys(OLDER_FIELDS, int),
    **dict.fromkeys((DRIVER, *_BUCKETS, _READ_PRIORITY), str),
    # Pulsar's tools send the rest, which is kept and has no effect.
    **{name: type(default) for name, default in _PULSARS_DEFAULTS.items()},
    **dict.fromkeys(("managedLedgerOffloadMaxBlockSizeInBytes", "managedLedgerOffloadReadBufferSizeInBytes"), int),
    **dict.fromkeys(("managedLedgerOffloadRegion", "managedLedgerOffloadServiceEndpoint"), str),
    **dict.fromkeys(("s3ManagedLedgerOffloadRegion", "s3ManagedLedgerOffloadServiceEndpoint"), str),
    **dict.fromkeys(("gcsManagedLedgerOffloadRegion", "fileSystemProfilePath"), str),
}
_URL_WITH_LOGIN: Final = re.compile(r"(?!file:///).*[@?]", re.DOTALL)
_MAX_TEXT_CHARS: Final = 1024


class OffloadRule(NamedTuple):
    """What applies to one topic, with every level and setting resolved."""

    threshold_bytes: int
    threshold_s: int
    deletion_lag_ms: int
    bucket: str

    @property
    def is_automatic(self) -> bool:
        return self.threshold_bytes >= 0 or self.threshold_s >= 0


def parse(raw: object) -> Json:
    """Checks the policies that a user gave, and returns them as they are stored. No refusal repeats a text."""
    if not isinstance(raw, dict):
        raise BadRequest("invalid offloadPolicies: expected an object")
    given = {name: value for name, value in raw.items() if value not in (None, "", {})}
    in_urls = [name for name in _KINDS if isinstance(text := given.get(name), str) and _URL_WITH_LOGIN.match(text)]
    if secret := [*(name for name in _CREDENTIALS if name in given), *in_urls]:
        raise PreconditionFailed(
            f"invalid offloadPolicies: Turnout stores no credentials or options of a store. Leave {', '.join(secret)} "
            "out, and put them in the brokers' environment, as AWS_ACCESS_KEY_ID and the like"
        )
    parsed = {name: _parse_field(name, value) for name, value in given.items() if name in _KINDS}
    if _READ_PRIORITY in parsed:
        parsed[_READ_PRIORITY] = parsed[_READ_PRIORITY].upper().replace("-", "_")
    if parsed.get(_READ_PRIORITY, _ARCHIVE_FIRST) != _ARCHIVE_FIRST:
        raise PreconditionFailed(
            "invalid offloadPolicies: Turnout reads an offloaded ledger from its archive, and an old copy only if "
            f"that fails. Leave {_READ_PRIORITY} out, or give tiered-storage-first"
        )
    return parsed


def check_destination(parsed: Json) -> None:
    """Pulsar's routes ask this of the policies that they are given. A namespace's creation does not."""
    driver = parsed.get(DRIVER, "").lower()
    if driver not in map(str.lower, DRIVERS):
        raise PreconditionFailed(f"The driver is not supported, support value: {','.join(DRIVERS)}")
    if driver != "filesystem" and not bucket_in(parsed):
        raise PreconditionFailed("The bucket must be specified for namespace offload. Name that of an archive")


def parse_number(name: str, raw: object, bits: int = 64) -> int:
    try:
        number = lenient_json.convert(raw, int)
    except msgspec.ValidationError as error:
        raise BadRequest(f"invalid {name}: {error}") from None
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise BadRequest(f"invalid {name}: it must fit in {bits} bits")
    return number


def parse_new_namespace(given: Json) -> Json:
    """What is stored of a new namespace's `KEYS`."""
    older = {key: parse_number(key, given[key]) for key in KEYS if key != KEY and given.get(key) is not None}
    return older if given.get(KEY) is None else older | {KEY: parse(given[KEY])}


def _parse_field(name: str, raw: object) -> Any:
    if _KINDS[name] is int:
        return parse_number(name, raw, 64 if name in OLDER_FIELDS else 32)
    if not isinstance(raw, str) or len(raw) > _MAX_TEXT_CHARS:
        raise BadRequest(f"invalid {name}: expected a text of at most {_MAX_TEXT_CHARS} characters")
    return raw


def usable(stored: object) -> Json:
    """Those fields of stored policies that Turnout would accept. Whatever else Pulsar has put there is left out."""

    def is_usable(name: str, value: object) -> bool:
        if type(value) is not _KINDS.get(name) or (name == _READ_PRIORITY and value != _ARCHIVE_FIRST):
            return False
        return not isinstance(value, str) or (bool(value) and not _URL_WITH_LOGIN.match(value))

    return {name: value for name, value in stored.items() if is_usable(name, value)} if isinstance(stored, dict) else {}


def without_credentials(level: Json) -> Json:
    return level if level.get(KEY) is None else level | {KEY: usable(level[KEY])}


def shown(stored: object) -> Json:
    """As Pulsar shows stored policies: with its defaults, and with what it derives from the driver."""
    driver = (fields := usable(stored)).get(DRIVER, "").lower()
    derived = {
        "s3Driver": driver in ("s3", "aws-s3"),
        "gcsDriver": driver == "google-cloud-storage",
        "fileSystemDriver": driver == "filesystem",
    }
    return _PULSARS_DEFAULTS | {_EXTRA: {}} | fields | derived


def bucket_in(fields: Json) -> str:
    return next((fields[name].rstrip("/") for name in _BUCKETS if name in fields), "")


def set_by(*levels: Mapping[str, Any]) -> Json:
    """Each field from the first level that sets it. A bucket goes by several names, and outranks all of them."""
    merged: Json = {}
    for level in reversed(levels):
        older = {name: level[it.key] for name, it in OLDER_FIELDS.items() if level.get(it.key, it.unset) != it.unset}
        if bucket_in(own := usable(older) | usable(level.get(KEY))):
            merged = {name: value for name, value in merged.items() if name not in _BUCKETS}
        merged |= own
    return merged


def applied(settings: Settings, *levels: Mapping[str, Any]) -> Json:
    return {
        THRESHOLD_BYTES: settings.offload_threshold_bytes,
        THRESHOLD_S: settings.offload_threshold_s,
        DELETION_LAG_MS: settings.offload_deletion_lag_ms,
    } | set_by(*levels)


def resolve(settings: Settings, *levels: Mapping[str, Any]) -> OffloadRule:
    fields = applied(settings, *levels)
    return OffloadRule(fields[THRESHOLD_BYTES], fields[THRESHOLD_S], fields[DELETION_LAG_MS], bucket_in(fields))
