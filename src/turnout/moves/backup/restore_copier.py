"""The leader's part of a restore: it evacuates the backup location, and then lets go of it."""

import logging
from collections.abc import AsyncIterator, Set
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.ledgers.listed_copy_changes import AddressChange
from turnout.errors import TurnoutError
from turnout.metadata.store import VersionConflict, Versioned
from turnout.model import json_records
from turnout.model.ledger_address import LedgerReference
from turnout.moves.backup import restore_record
from turnout.moves.backup.restore_record import RestoreRecord
from turnout.moves.switch.participant import ROLL_LEDGER
from turnout.moves.switch.service import SwitchService
from turnout.moves.switch.state import SwitchPhase, SwitchRecord
from turnout.moves.switch.step_context import StepContext
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each

log = logging.getLogger(__name__)

_RETRY_S: Final = 300.0
"""After an evacuation that failed or was cancelled. It leaves an operator time to begin a switch."""


class RestoreCopier:
    """Works only while the switch's record is at rest, and moves that on by returning the next one.

    The offloader has its turn between `prepare` and `copy_in`. So a ledger that is due for an archive goes straight
    there, and the active cluster needs no room for it.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, switch: SwitchService) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._switch = switch
        self._context = StepContext(broker, broker_rpc)
        self._ready: set[str] = set()
        """The locations of which `prepare` has found every ledger ready to be copied."""
        self._tried_at_s: dict[int, float] = {}
        """When the end of an evacuation was first seen, by its run."""

    async def prepare(self, current: Versioned[SwitchRecord]) -> SwitchRecord | None:
        """Has each restored topic go on to a new ledger, and finishes the restores that have nothing left to copy."""
        self._ready, switch = set(), current.value
        async for restore, name in self._unfinished():
            try:
                references = await self._referring_to(name)
                await self._unlist_retired(current, name, references)
                if topics := sorted(
                    {it.topic for it in references if it.copies.live.cluster == name and not it.is_frozen}
                ):
                    await for_each(topics, lambda it: self._context.ask_owner(TopicName.parse(it), ROLL_LEDGER, it))
                    self._ready.add(name)
                elif switch.phase is SwitchPhase.ROLLBACK_WINDOW and switch.replaced == {name} and not switch.previous:
                    return switch.to(SwitchPhase.CLEANUP)  # The window was opened for the backup alone.
                else:
                    await self._finish(restore, name)
            except TurnoutError as error:
                await self._change(restore, waiting_for=str(error))
        return None

    async def copy_in(self, current: Versioned[SwitchRecord], unless_from: Set[str]) -> SwitchRecord | None:
        """`unless_from` names the storage clusters from which the offloader has yet to take ledgers."""
        switch = current.value
        async for restore, name in self._unfinished():
            if name not in self._ready or self._must_wait(restore.value, switch, name):
                continue
            if name in unless_from:
                await self._change(
                    restore, waiting_for="ledgers to be offloaded. See `turnout admin bookie-clusters status`"
                )
            elif await self._change(restore, evacuation_run=switch.run + 1, waiting_for=None):
                return switch.evacuating(name, await self._cluster.storage.active(), max_bytes_per_second=None)
        return None

    async def _unfinished(self) -> AsyncIterator[tuple[Versioned[RestoreRecord], str]]:
        """Each with the name of its location, which is empty if that is not registered."""
        for restore in await restore_record.read_all(self._cluster.store):
            if not restore.value.finished_at_ms and restore.value.adopting_until_ms <= clock.time_ms():
                names = {each.identity: each.name for each in await self._cluster.storage.clusters()}
                yield restore, names.get(restore.value.identity, "")

    async def _referring_to(self, name: str) -> list[LedgerReference]:
        references = await all_references(self._broker, frozen=True) if name else []
        return [each for each in references if any(copy.cluster == name for copy in each.copies.all)]

    async def _unlist_retired(
        self, current: Versioned[SwitchRecord], name: str, references: list[LedgerReference]
    ) -> None:
        """That deletes nothing, so there is no window to wait for. Other old copies stay for their own reasons."""
        await self._context.change_addresses(
            (it for it in references if {copy.cluster for copy in it.copies.retired} == {name} and not it.is_frozen),
            lambda some: AddressChange(current.version, enqueue_retired_of=frozenset(it.copies.live for it in some)),
        )

    async def _finish(self, restore: Versioned[RestoreRecord], name: str) -> None:
        if name:
            await self._switch.unregister(name)
        if await self._change(restore, finished_at_ms=clock.time_ms(), waiting_for=None):
            log.info("this cluster no longer needs the backups at %s", restore.value.location)

    def _must_wait(self, restore: RestoreRecord, switch: SwitchRecord, name: str) -> bool:
        if not (restore.has_been_tried(switch, name) and (switch.failed or switch.cancelled)):
            return False
        self._tried_at_s = {switch.run: self._tried_at_s.get(switch.run, clock.monotonic())}
        return clock.monotonic() < self._tried_at_s[switch.run] + _RETRY_S

    async def _change(self, restore: Versioned[RestoreRecord], **changes: object) -> bool:
        """False if a command has written the record meanwhile, and so has woken the leader for another look."""
        if (after := replace(restore.value, **changes)) == restore.value:
            return True
        with suppress(VersionConflict):
            await self._cluster.store.put(restore.path, json_records.encode(after), restore.version)
            return True
        return False
