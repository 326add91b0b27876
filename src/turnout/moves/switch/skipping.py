"""`skip`: the one way to give up a ledger. It is refused if any copy reads to its end."""

import logging
from contextlib import suppress

from turnout.broker.gate import Broker
from turnout.log.references import log_references
from turnout.model.addresses import LedgerAddress, LedgerKind, LedgerReference
from turnout.model.errors import Conflict, NotFound, StorageError
from turnout.moves.owner_calls import BrokerRpc
from turnout.moves.switch.follower import AMEND, SetLedgerEnd
from turnout.moves.switch.record import AT_REST, SwitchPhase, name_of
from turnout.moves.switch.turns import ConcurrentChange, SwitchDriver
from turnout.protocol.names import TopicName

log = logging.getLogger(__name__)

_SKIPPABLE = (LedgerKind.DATA, LedgerKind.SCHEMA)
"""A compacted ledger is given up by deleting the subscription `__compaction`."""


async def skip(broker: Broker, calls: BrokerRpc, driver: SwitchDriver, topic: TopicName, ledger_id: int) -> None:
    listed = [*await log_references(broker.cluster, topic), *await broker.schemas.references(topic)]
    # With remapped ids, a data ledger and a schema's can show the same one.
    if not (named := [each for each in listed if each.ledger_id == ledger_id and each.kind in _SKIPPABLE]):
        raise NotFound(f"{topic} lists no ledger {ledger_id}. For a partitioned topic, name the partition")
    refused = f"cannot skip ledger {ledger_id} of {topic}"
    if not any(each.sealed for each in named):
        raise Conflict(f"{refused}: it is the topic's last. If it cannot be written or recovered, run switch --force")
    lost = [each for each in named if each.sealed and not await _is_readable(broker, each)]
    if not lost:
        raise Conflict(f"{refused}: it can be read. To pass messages that are not wanted, use topics reset-cursor")
    for reference in lost:
        if reference.kind is LedgerKind.SCHEMA:
            await broker.schemas.give_up(topic, reference.copies.live)
        else:
            await calls.to_owner(topic, AMEND, SetLedgerEnd(str(topic), ledger_id, 0, 0))
        log.warning("an operator has given up %s ledger %d of %s", reference.kind, ledger_id, topic)
        await _strike_from_failures(driver, reference)


async def _is_readable(broker: Broker, reference: LedgerReference) -> bool:
    async def reads_whole(copy: LedgerAddress) -> bool:
        try:
            storage = await broker.cluster.storage.router.get(copy.cluster)
            found = await storage.recover(copy.stored_id)
            async for _ in storage.scan(copy.stored_id, found.entries if reference.is_gap else reference.entries):
                pass
        except StorageError:
            return False
        return True

    return any([await reads_whole(copy) for copy in reference.copies.all])


async def _strike_from_failures(driver: SwitchDriver, reference: LedgerReference) -> None:
    """A run that is under way finds out for itself. Writing the record also has the leader look again."""
    while (record := (standing := await driver.read()).record).phase in AT_REST - {SwitchPhase.IDLE}:
        failed = tuple(each for each in record.failed if name_of(each) != name_of(reference))
        count = record.failed_count - len(record.failed) + len(failed)
        phase = SwitchPhase.DONE if record.phase is SwitchPhase.DONE_WITH_FAILURES and not count else record.phase
        with suppress(ConcurrentChange):
            await driver.request(standing, record.to(phase, failed=failed, failed_count=count))
            return
