"""Which of a topic's ledgers are to be offloaded, and where to. No I/O."""

from collections.abc import Iterator, Sequence

from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.errors import Conflict
from turnout.model.archives import ArchiveKind, bucket_of
from turnout.model.ledger_address import LedgerReference
from turnout.model.policy_table import Policies


def archive_for(policies: Policies, clusters: Sequence[StorageCluster]) -> StorageCluster:
    """The oldest archive that is not deprecated, among those in the bucket that the policy names, if it names one."""
    bucket = policies.offload_bucket.rstrip("/")
    archives = [each for each in clusters if each.kind is ArchiveKind.ARCHIVE]
    fitting = [each for each in archives if bucket in ("", bucket_of(each.metadata_service_uri))]
    if usable := [each for each in fitting if not each.deprecated]:
        return min(usable, key=lambda each: (each.registered_at_ms, each.name))
    where = f" in {bucket[:200]!r}, which its offload policy names" if bucket else ""
    but = f", except {fitting[0].name!r}, which is deprecated" if fitting else ""
    raise Conflict(
        f"no archive is registered{where}{but}. Add one with `turnout admin bookie-clusters register --archive`"
    )


def past_thresholds(ledgers: Sequence[LedgerReference], policies: Policies, now_ms: int) -> Iterator[LedgerReference]:
    """Of one log's data ledgers, which are given oldest first. As in Pulsar, sizes are added up from the newest, so the
    ledger that crosses the threshold goes too, and the open ledger does not count.
    """
    size_bytes = 0
    for ledger in reversed(ledgers):
        if ledger.sealed:
            size_bytes += ledger.size_bytes
            is_old = 0 <= policies.offload_threshold_s * 1000 <= now_ms - ledger.sealed_at_ms
            if is_old or 0 <= policies.offload_threshold_bytes < size_bytes:
                yield ledger


def has_waited_out_lag(ledger: LedgerReference, policies: Policies, now_ms: int, lags_ended_ms: int) -> bool:
    """Whether the old copies of an offloaded ledger may go. An operator has ended the lags that began by that time."""
    copies = ledger.copies
    if not (copies.offloaded_at_ms and copies.retired) or copies.is_in_doubt:
        return False
    waited_ms = max(0, now_ms - copies.offloaded_at_ms)
    return copies.offloaded_at_ms <= lags_ended_ms or 0 <= policies.offload_deletion_lag_ms <= waited_ms
