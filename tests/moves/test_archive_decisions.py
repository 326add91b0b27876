"""The pure functions by which offload, restore and prune decide."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.errors import Conflict
from turnout.model.backups import BackupOrigin
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind, LedgerReference
from turnout.moves.backup.restore_service import first_id_after_restore
from turnout.moves.offload.selection import archive_for, has_waited_out_lag, past_thresholds
from turnout.pipeline.backup.prune import beyond_the_newest

HOT, COLD = LedgerAddress("default", 1), LedgerAddress("cold", 1)


def policies(size_bytes=-1, seconds=-1, lag_ms=0, bucket=""):
    return SimpleNamespace(
        offload_threshold_bytes=size_bytes,
        offload_threshold_s=seconds,
        offload_deletion_lag_ms=lag_ms,
        offload_bucket=bucket,
    )


def ledger(number, copies=None, sealed=True):
    copies = copies or LedgerCopies(HOT)
    return LedgerReference(LedgerKind.DATA, "t", number, copies, 1, 100, sealed, sealed_at_ms=number * 1000)


@pytest.mark.parametrize(
    ("size_bytes", "seconds", "due"),
    [
        (-1, -1, []),
        (0, -1, [1, 2, 3]),
        (99, -1, [1, 2, 3]),
        (100, -1, [1, 2]),
        (300, -1, []),
        (-1, 0, [1, 2, 3]),
        (-1, 8, [1, 2]),
        (200, 8, [1, 2]),
        (100, 9, [1, 2]),
    ],
)
def test_either_threshold_makes_a_sealed_ledger_due(size_bytes, seconds, due):
    ledgers = [ledger(1), ledger(2), ledger(3), ledger(4, sealed=False)]
    assert sorted(each.ledger_id for each in past_thresholds(ledgers, policies(size_bytes, seconds), 10_000)) == due


def test_old_copies_go_after_the_lag_or_when_an_operator_ends_it_and_never_while_the_archive_is_in_doubt():
    offloaded = LedgerCopies(HOT).promote(COLD, 1000)

    def may_go(copies, lag_ms, ended_ms=0):
        return has_waited_out_lag(ledger(1, copies), policies(lag_ms=lag_ms), 5000, ended_ms)

    assert [may_go(offloaded, lag_ms) for lag_ms in (0, 4000, 4001, -1)] == [True, True, False, False]
    assert [may_go(offloaded, -1, ended_ms) for ended_ms in (999, 1000)] == [False, True]
    for other in (offloaded.after_failure(None), offloaded.after_failure(HOT), LedgerCopies(HOT).promote(COLD)):
        assert not may_go(other, 0, 5000)


def test_the_oldest_archive_in_use_is_the_default_and_a_bucket_chooses_another():
    clusters = [
        StorageCluster("default", "file:///data", "0f"),
        StorageCluster("restoring", "s3://backups/east", "backups-1"),
        StorageCluster("evacuated", "s3://old", "archive-1", deprecated=True),
        StorageCluster("a-later", "s3://eu/east", "archive-2", registered_at_ms=9),
        StorageCluster("cold", "s3://us/east", "archive-3", registered_at_ms=5),
    ]
    assert [archive_for(policies(bucket=each), clusters).name for each in ("", "eu")] == ["cold", "a-later"]
    for bucket in ("old", "backups", "file:///data"):
        with pytest.raises(Conflict, match="no archive is registered in"):
            archive_for(policies(bucket=bucket), clusters)


@seeded
@given(st.integers(0, 2**53), st.lists(st.tuples(st.integers(1, 10**9), st.booleans()), min_size=1, max_size=6))
def test_each_restore_starts_above_all_that_the_cluster_before_it_can_have_issued(next_id, lives):
    """Each cluster creates a hundred ledgers every millisecond until it is lost, and may or may not be backed up."""
    now_ms = 1_800_000_000_000
    backup = BackupOrigin("east", "id", "configuration", now_ms, next_id, {})
    for life_ms, is_backed_up in lives:
        now_ms, seen = now_ms + life_ms, next_id + 100 * life_ms
        next_id = first_id_after_restore(backup, now_ms)
        assert seen < next_id < 2**62
        if is_backed_up:
            backup = BackupOrigin("east", "id", "configuration", now_ms, next_id, {})


def pruned(keep, *backups):
    """Each is its cluster, then `/scope`, `<the cluster that it succeeds` and `!` if it is incomplete."""
    manifests = []
    for number, text in enumerate(backups):
        text, _, former = text.rstrip("!").partition("<")
        cluster, _, scope = text.partition("/")
        facts = {"cluster_id": cluster, "scope": scope, "successor_of": [former] if former else []}
        manifests.append(
            SimpleNamespace(id=number, started_at_ms=number, missing=backups[number].endswith("!"), **facts)
        )
    return beyond_the_newest(manifests, keep)


def test_prune_keeps_the_newest_complete_backups_of_each_cluster_and_scope():
    assert pruned(2, "a", "a", "a", "a") == [0, 1]
    assert pruned(1, "a!", "a", "a!", "a!") == [0]
    assert pruned(1, "a", "a/acme", "a/acme") == [1]


def test_only_a_cluster_that_has_restored_another_pushes_out_that_one_s_backups():
    assert pruned(1, "lost", "lost", "empty", "empty") == [0, 2]
    assert pruned(2, "lost", "lost", "new<lost") == [0]
    assert pruned(1, "rehearsal<live", "live") == []
