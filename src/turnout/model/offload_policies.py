"""When a topic's ledgers are offloaded, and to which archive: Pulsar's `OffloadPoliciesImpl`."""

from collections.abc import Mapping
from typing import Any, Final

from turnout.config.settings import Settings

KEY: Final = "offload_policies"
THRESHOLD_BYTES: Final = "managedLedgerOffloadThresholdInBytes"
THRESHOLD_S: Final = "managedLedgerOffloadThresholdInSeconds"
DELETION_LAG_MS: Final = "managedLedgerOffloadDeletionLagInMillis"
_OLDER_KEYS: Final = {
    THRESHOLD_BYTES: ("offload_threshold", -1),
    THRESHOLD_S: ("offload_threshold_in_seconds", -1),
    DELETION_LAG_MS: ("offload_deletion_lag_ms", None),
}
_BUCKETS: Final = (
    *("managedLedgerOffloadBucket", "s3ManagedLedgerOffloadBucket", "gcsManagedLedgerOffloadBucket", "fileSystemURI"),
)


def resolved(settings: Settings, *levels: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Policies` that concern offload."""
    merged = {
        THRESHOLD_BYTES: settings.offload_threshold_bytes,
        THRESHOLD_S: settings.offload_threshold_s,
        DELETION_LAG_MS: settings.offload_deletion_lag_ms,
    }
    bucket = ""
    for level in reversed(levels):
        own = level.get(KEY) or {}
        merged |= {
            name: level[key] for name, (key, unset) in _OLDER_KEYS.items() if level.get(key) not in (None, unset)
        }
        merged |= {name: own[name] for name in merged if own.get(name) is not None}
        bucket = next((own[name] for name in _BUCKETS if own.get(name)), bucket)
    return {
        "offload_threshold_bytes": merged[THRESHOLD_BYTES],
        "offload_threshold_s": merged[THRESHOLD_S],
        "offload_deletion_lag_ms": merged[DELETION_LAG_MS],
        "offload_bucket": bucket,
    }
