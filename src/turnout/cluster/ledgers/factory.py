"""Creates every kind of ledger, on the active storage cluster."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_queue import delete_unlisted
from turnout.cluster.ledgers.storage_registry import StorageRegistry
from turnout.cluster.policy_store import PolicyStore
from turnout.config.settings import Settings
from turnout.errors import NotFound, StorageError, TurnoutError
from turnout.metadata.counter import Counter
from turnout.metadata.store import Check, MetadataStore
from turnout.model.ledger_address import LedgerAddress, LedgerCopies, LedgerKind, LedgerReference
from turnout.protocol.frames import FRAME_PADDING_BYTES
from turnout.protocol.names import TopicName
from turnout.storage.ledger_storage import LedgerStorage, LedgerWriter, Quorum, append_and_wait

log = logging.getLogger(__name__)

_COMMAND_BYTES: Final = 128


@dataclass(frozen=True, slots=True)
class NewLedger:
    """Not yet listed anywhere. Its address comes from the very handle that was created."""

    id: int
    """The id that records and clients see."""
    copies: LedgerCopies
    writer: LedgerWriter
    epoch_unchanged: Check
    storage: LedgerStorage

    async def discard(self) -> None:
        """Only for a ledger that is certainly not listed."""
        try:
            await delete_unlisted(self.storage, self.copies.live)
        except StorageError as error:
            log.warning("the unused ledger %s could not be deleted: %s", self.copies.live, error)


class LedgerFactory:
    """Chooses a new ledger's storage cluster, quorums and id.

    The ids that clients see of one topic only rise, whichever cluster stores its ledgers. Where the active cluster's
    generator gives too low an id, the ledger is stored under that one and shown under one from `visible_ids`.
    """

    def __init__(
        self, store: MetadataStore, registry: StorageRegistry, policies: PolicyStore, settings: Settings
    ) -> None:
        self._registry = registry
        self._policies = policies
        self._largest_entry_bytes = settings.max_message_bytes + FRAME_PADDING_BYTES - _COMMAND_BYTES
        self.max_entry_bytes: int | None = None
        """What the active storage takes, if that is less than `maxMessageSize` lets a client send."""
        self.quorum = Quorum(settings.ensemble_size, settings.write_quorum, settings.ack_quorum)
        self.visible_ids = Counter(store, paths.VISIBLE_IDS)
        """Above every id that clients have seen, except those which the active cluster's generator issued."""

    async def create(
        self, labels: Mapping[str, str | bytes], visible_above: int | None = None, topic: TopicName | None = None
    ) -> NewLedger:
        """With `visible_above`, clients will see the id, so it exceeds that one and all shown before.

        With `topic`, its `persistence` policy sets the quorums.
        """
        quorum = await self.quorum_of(topic) if topic else self.quorum
        epoch = await self._registry.epoch()
        storage = await self._registry.router.get(epoch.value.active)
        if visible_above is not None:
            self.max_entry_bytes = await storage.max_entry_bytes(self._largest_entry_bytes)
        ledger_id = stored_id = await storage.allocate_id()
        # Clients drop any id at or below their last cumulative ack, so a lower id would be lost in silence.
        if visible_above is not None and (stored_id <= visible_above or stored_id < await self.visible_ids.peek()):
            ledger_id = await self.visible_ids.take(at_least=visible_above + 1)
        metadata = {"application": b"pulsar"} | {k: v.encode() if isinstance(v, str) else v for k, v in labels.items()}
        writer = await storage.create(stored_id, metadata, quorum)
        copies = LedgerCopies(LedgerAddress(epoch.value.active, stored_id))
        return NewLedger(ledger_id, copies, writer, epoch.unchanged, storage)

    async def measure_storage(self) -> None:
        """Sets `max_entry_bytes` ahead of the first topic. If storage is away, that topic's load does."""
        with suppress(TurnoutError):
            storage = await self._registry.router.get(await self._registry.active())
            self.max_entry_bytes = await storage.max_entry_bytes(self._largest_entry_bytes)

    async def create_holding(
        self, labels: Mapping[str, str], entry: bytes, topic: TopicName | None = None
    ) -> NewLedger:
        new = await self.create(labels, topic=topic)
        try:
            await append_and_wait(new.writer, entry)
        except TurnoutError:
            await new.discard()
            raise
        return new

    async def quorum_of_copy(self, reference: LedgerReference) -> Quorum:
        """What a new ledger of its kind would get here. The source's quorums were chosen for other bookies."""
        if reference.kind is LedgerKind.SCHEMA:
            return self.quorum
        try:
            return await self.quorum_of(TopicName.parse(reference.topic))
        except NotFound:  # Its namespace has been deleted.
            return self.quorum

    async def quorum_of(self, topic: TopicName) -> Quorum:
        given = (await self._policies.resolve(topic)).persistence
        return Quorum(given.ensemble, given.write, given.ack) if given.ack else self.quorum
