"""A metadata record that only a topic's owner writes."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from turnout.cluster.ledgers.factory import NewLedger
from turnout.errors import MetadataError, Unavailable
from turnout.metadata.store import LeaseLost, MetadataStore, Operation, OutcomeUnknown, VersionConflict


class OwnershipLost(Unavailable):
    """The topic was closing, or no longer this broker's, so nothing was attempted."""


class WriteFence:
    """The right of one load of one topic to write to metadata. Once it is revoked, it stays so."""

    def __init__(self) -> None:
        self.revoked: str | None = None
        self.on_lost: Callable[[str], None] = lambda _: None

    def check(self) -> None:
        if self.revoked:
            raise OwnershipLost(self.revoked)

    def lose(self, reason: str) -> Unavailable:
        if not self.revoked:
            self.revoked = reason
            self.on_lost(reason)
        return Unavailable(reason)


class FencedRecord:
    """A record with the version that its owner last saw.

    A conflict on it, or a write whose outcome is unknown, means that another broker may own the topic. The fence is
    then lost, and the topic is dropped.
    """

    def __init__(self, store: MetadataStore, path: str, version: int, fence: WriteFence) -> None:
        self._store = store
        self._fence = fence
        self.path = path
        self.version = version

    async def save(self, value: bytes, also: Sequence[Operation] = ()) -> None:
        """After `OwnershipLost` or `MetadataError`, nothing was written. Any other `Unavailable` means that the
        fence is lost and the outcome unknown. The caller keeps saves apart, and does not cancel them."""
        with self._fenced_if_in_doubt():
            self.version = await self._store.put(self.path, value, self.version, also)

    async def delete(self, operations: Sequence[Operation]) -> None:
        """Commits the record's deletion, which is among the operations. It fails as `save` does."""
        with self._fenced_if_in_doubt():
            await self._store.commit(*operations)

    @contextmanager
    def _fenced_if_in_doubt(self) -> Iterator[None]:
        self._fence.check()
        try:
            yield
        except MetadataError as error:
            ours = isinstance(error, VersionConflict) and error.path == self.path
            if ours or isinstance(error, LeaseLost | OutcomeUnknown):
                raise self._fence.lose(f"the topic is being unloaded: {error}") from None
            raise


async def try_to_list(new: NewLedger, save: Awaitable[None]) -> bool:
    """Awaits the save that lists a new ledger. False if a storage switch began after the ledger was created.

    A ledger that is certainly not listed is deleted. One that may be listed is left for the next owner to recover.
    """
    try:
        await save
    except (MetadataError, OwnershipLost) as error:
        await new.discard()
        if isinstance(error, VersionConflict):
            return False
        raise
    except Unavailable:
        new.writer.abandon()
        raise
    return True
