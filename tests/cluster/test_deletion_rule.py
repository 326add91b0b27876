import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnout
from tests.support.seeded import seeded
from turnout.cluster.ledgers.deletion_queue import DeletionQueue
from turnout.cluster.ledgers.deletion_rule import (
    Consumed,
    Copied,
    Discarded,
    Superseded,
    UnprovenDeletion,
    Unused,
    enqueue_deletion,
)
from turnout.cluster.ledgers.ledger_labels import of_log
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, Promotion, ReadFailure
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.metadata.memory import MemoryMetadataStore, MemoryTree
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.names import TopicName
from turnout.storage.ledger_storage import Quorum
from turnout.storage.memory import MemoryLedgers, MemoryStorage

ORDERS, INVOICES = TopicName.parse("orders"), TopicName.parse("invoices")
OLD, NEW = LedgerAddress("old", 1), LedgerAddress("new", 1)


@pytest.mark.parametrize(
    ("evidence", "objection"),
    [
        (Consumed(ends_at=10, needed_from=9), "a cursor still needs it"),
        (Consumed(ends_at=None, needed_from=100), "its end is unknown"),
        (Superseded(OLD), "its own successor"),
        (Copied(LedgerCopies(NEW, (OLD,), failed=(NEW,))), "has failed a read"),
        (Copied(LedgerCopies(OLD, (NEW,))), "not a retired copy"),
        (Unused("empty", confirmed_entries=None), "its end is unknown"),
        (Unused("empty", confirmed_entries=1), "it has 1 entry"),
    ],
)
def test_evidence_that_does_not_hold_is_refused(evidence, objection):
    with pytest.raises(UnprovenDeletion, match=objection):
        enqueue_deletion(ORDERS, [OLD], evidence)


async def test_a_deletion_is_logged_with_its_reason_and_spares_another_topic_s_ledger(caplog):
    async def open_storage(uri, **_):
        return MemoryStorage(disks)

    disks, store = MemoryLedgers("id"), MemoryMetadataStore(MemoryTree())
    for ledger_id, topic in enumerate((ORDERS, INVOICES)):
        disks.create(ledger_id, {key: value.encode() for key, value in of_log(topic).items()}, Quorum(1, 1, 1))
    await store.commit(
        *enqueue_deletion(ORDERS, [LedgerAddress("old", 0), LedgerAddress("old", 1)], Discarded("it was truncated"))
    )
    await (registry := StorageRegistry(store, open_storage)).register("old", "memory://old", deprecated=False)
    deletions = DeletionQueue(store, registry)
    with caplog.at_level("INFO"):
        await deletions.delete_pending()
    assert (list(disks.ledgers), await deletions.pending()) == ([1], [])
    assert f"deleted ledger old:0 of {ORDERS} as discarded: it was truncated" in caplog.text
    assert "belongs to 'public/default/persistent/invoices'" in caplog.text


@seeded
@given(st.lists(st.tuples(st.sampled_from(["promote", "fail", "fall back", "clean up"]), st.integers(0, 3))))
def test_no_copy_is_deleted_while_the_one_that_stays_has_failed_a_read(steps):
    copies, has_failed = LedgerCopies(LedgerAddress("c0", 1)), set()
    for step, number in steps:
        other, live = LedgerAddress(f"c{number}", 1), copies.live
        if step == "promote" and other != live:
            restamp = AddressChange(0, (Promotion(live, other, None),))
            has_failed.discard(other)
        elif step in ("fail", "fall back") and copies.retired:
            restamp = AddressChange(None, failures=(ReadFailure(live, other if step == "fall back" else None, ""),))
            has_failed.add(live)
        else:
            restamp = AddressChange(0, enqueue_retired_of=frozenset([live]))
        after = restamp.apply(ORDERS, {1: copies})[0].get(1, copies)
        assert set(copies.all) <= set(after.all) or after.live not in has_failed
        assert set(after.failed) == has_failed & set(after.all)
        copies = after


def test_nothing_else_writes_to_the_queue_or_deletes_from_storage():
    source = Path(turnout.__file__).parent

    def files_with(pattern):
        found = (path for path in source.rglob("*.py") if re.search(pattern, path.read_text()))
        return sorted(str(path.relative_to(source)) for path in found)

    assert files_with(r"Put\(\s*queue_path|paths\.DELETION_QUEUE\}") == ["cluster/ledgers/deletion_rule.py"]
    deleters = files_with(r"(storage|router\.get\(.*\)\))\.delete\(")
    assert [name for name in deleters if not name.startswith("storage/")] == ["cluster/ledgers/deletion_queue.py"]
