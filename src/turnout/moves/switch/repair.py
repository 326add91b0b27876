"""Ledgers of which a copy has failed a read: the leader has Spark make a verified one on the active cluster again."""

import logging
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.cluster import paths
from turnout.cluster.ledgers.listed_copy_changes import FailedRead, failed_read_path
from turnout.errors import TurnoutError
from turnout.metadata.store import Delete, MetadataStore, Put, VersionConflict
from turnout.model import json_records
from turnout.model.ledger_address import LedgerAddress
from turnout.moves.switch.state import AT_REST, ConcurrentChange, SwitchDriver, SwitchOperation
from turnout.moves.switch.status import MAX_LISTED
from turnout.runtime.tasks import for_each, wait_for_event

log = logging.getLogger(__name__)
_RETRY_S: Final = 1.0
_IDLE_POLL_S: Final = 30.0


async def failed_reads(store: MetadataStore) -> dict[LedgerAddress, tuple[FailedRead, int]]:
    """Each with the version of its record, and at most `MAX_LISTED`."""
    copies = list(map(LedgerAddress.parse, (await store.children(paths.FAILED_READS))[:MAX_LISTED]))
    found = await for_each(copies, lambda copy: store.get(failed_read_path(copy)))
    return {
        copy: (json_records.decode(record.value, FailedRead, failed_read_path(copy)), record.version)
        for copy, record in zip(copies, found, strict=True)
        if record.value
    }


async def repair_again(store: MetadataStore) -> bool:
    """Returns whether there is anything to repair."""
    known = await failed_reads(store)
    for copy, (failed, version) in known.items():
        with suppress(VersionConflict):
            await store.commit(_marked(copy, failed, version, was_retried=False))
    return bool(known)


async def keep_repairing(broker: Broker, driver: SwitchDriver) -> None:
    """A duty of the leader."""
    store = broker.cluster.store
    with store.watching(paths.FAILED_READS) as changed:
        unwatch = store.watch(paths.SWITCH, changed.set)
        try:
            while True:
                pause_s = _IDLE_POLL_S
                try:
                    await _check(broker, driver)
                except TurnoutError as error:
                    pause_s = _RETRY_S
                    if not isinstance(error, ConcurrentChange | VersionConflict):
                        log.warning("cannot repair the ledgers that failed a read yet: %s", error)
                await wait_for_event(changed, pause_s)
        finally:
            unwatch()


async def _check(broker: Broker, driver: SwitchDriver) -> None:
    store = broker.cluster.store
    if not (known := await failed_reads(store)) or (current := await driver.read()).value.phase not in AT_REST:
        return
    active = await broker.cluster.storage.active()
    sources = {
        copy: each.copies.live.cluster
        for each in await all_references(broker)
        if each.copies.needs_repair(active)
        for copy in each.copies.failed
    }
    repaired = [Delete(failed_read_path(copy), version) for copy, (_, version) in known.items() if copy not in sources]
    if repaired:
        await store.commit(*repaired)
    if due := [copy for copy, (failed, _) in known.items() if copy in sources and not failed.was_retried]:
        source, before = sources[due[0]], current.value
        # An evacuation that has failures is run again whole, so that `status` does not lose sight of them.
        is_retry = bool(before.failed) and (before.activity, before.source) == (SwitchOperation.EVACUATION, source)
        repair = before.evacuating(source, active, repairs_only=not is_retry)
        marks = [_marked(copy, *known[copy], was_retried=True) for copy in due if sources[copy] == source]
        await driver.request(current, repair, marks)


def _marked(copy: LedgerAddress, failed: FailedRead, version: int, *, was_retried: bool) -> Put:
    marked = msgspec.structs.replace(failed, was_retried=was_retried)
    return Put(failed_read_path(copy), json_records.encode(marked), version)
