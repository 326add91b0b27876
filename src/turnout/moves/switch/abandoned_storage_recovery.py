"""The leader's watch over storage that a forced switch has abandoned.

A ledger that was open there is a gap: its last entry is unknown until that storage answers again.
"""

import logging
from collections.abc import Iterable
from typing import Final

from turnout.broker.ledger_references import all_references
from turnout.cluster import paths
from turnout.errors import StorageError, TurnoutError
from turnout.model import json_records
from turnout.model.ledger_address import LedgerReference
from turnout.moves.switch.participant import SET_LEDGER_END, SetLedgerEnd
from turnout.moves.switch.state import AT_REST, SwitchDriver, SwitchPhase
from turnout.moves.switch.status import MAX_REASON_CHARS, Outage, UnreachableCluster, UnreadableLedger
from turnout.moves.switch.step_context import StepContext
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, wait_for_event
from turnout.storage.ledger_storage import Damaged, NoSuchLedger

log = logging.getLogger(__name__)

_OUTAGE_POLL_S: Final = 1.0
_IDLE_POLL_S: Final = 30.0


async def end_gaps(context: StepContext, references: Iterable[LedgerReference]) -> list[UnreadableLedger]:
    """Returns those that remain. Recovery fences a writer that may still be alive, and keeps all that it confirmed."""

    async def end(gap: LedgerReference) -> UnreadableLedger | None:
        at = gap.copies.live
        try:
            found = await (await context.router.get(at.cluster)).recover(at.stored_id)
            request = SetLedgerEnd(gap.topic, gap.ledger_id, found.entries, found.size_bytes, is_recovered=True)
            await context.ask_owner(TopicName.parse(gap.topic), SET_LEDGER_END, request)
        except TurnoutError as error:
            return UnreadableLedger(gap.topic, gap.ledger_id, at.cluster, True, str(error)[:MAX_REASON_CHARS])
        log.info(
            "ledger %d of %s can be read again. Its number of entries is %d", gap.ledger_id, gap.topic, found.entries
        )
        return None

    return list(filter(None, await for_each([each for each in references if each.is_gap], end)))


class OutageMonitor:
    """Recovers gaps once their storage answers, and publishes what is still out of reach for `status`.

    Each check reads every topic's records. So it checks only while a cluster is abandoned, an outage is published or a
    run has just ended, and then waits at least ten times as long as that reading took.
    """

    def __init__(self, context: StepContext, driver: SwitchDriver) -> None:
        self._context = context
        self._cluster = context.cluster
        self._driver = driver
        self._published: Outage | None = None
        self._seen_version: int | None = None

    async def run(self) -> None:
        with self._cluster.store.watching(paths.SWITCH) as changed:
            while True:
                try:
                    pause_s = await self._check()
                except TurnoutError as error:
                    log.warning("cannot check the storage that a forced switch left behind: %s", error)
                    pause_s = _OUTAGE_POLL_S
                await wait_for_event(changed, pause_s)

    async def _check(self) -> float:
        """Returns when to look again."""
        current, abandoned = await self._driver.read(), (await self._cluster.storage.epoch()).value.abandoned
        names = [each.name for each in await self._cluster.storage.clusters() if each.name in abandoned]
        # A gap can remain on a cluster that is no longer abandoned, because it was made active again.
        has_come_to_rest = current.value.phase in AT_REST and current.version != self._seen_version
        if current.value.phase is SwitchPhase.IDLE or not (names or has_come_to_rest or self._published != Outage()):
            return _IDLE_POLL_S
        started = clock.monotonic()
        references = await all_references(self._context.broker)
        scan_s = clock.monotonic() - started
        silent = await for_each(names, lambda name: self._probe(name, references))
        outage = Outage.of(await end_gaps(self._context, references), filter(None, silent))
        if outage != self._published:
            await self._cluster.store.put(paths.OUTAGE, json_records.encode(outage))
        self._published, self._seen_version = outage, current.version
        return max(_IDLE_POLL_S if outage == Outage() else _OUTAGE_POLL_S, 10 * scan_s)

    async def _probe(self, name: str, references: list[LedgerReference]) -> UnreachableCluster | None:
        held = [each for each in references if each.copies.live.cluster == name]
        # Only a sealed one: recovering any other would fence an owner that is about to leave it in good order.
        if not (sample := next((each for each in held if each.sealed), None)):
            return None
        try:
            storage, stored_id = await self._context.router.get(name), sample.copies.live.stored_id
            if (await storage.recover(stored_id)).entries:
                await storage.read(stored_id, 0, 0, 1)
        except (Damaged, NoSuchLedger):
            return None  # It answers. That ledger shows when someone needs it.
        except StorageError as error:
            size_bytes = sum(each.size_bytes for each in held)
            return UnreachableCluster(name, len(held), size_bytes, str(error)[:MAX_REASON_CHARS])
        return None
