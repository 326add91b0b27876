"""The bookies of a cluster: which take writes, where they listen, their racks, and which have just failed."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Final

import msgspec
from google.protobuf.message import DecodeError

from turnout.errors import MetadataError, StorageError
from turnout.metadata.zookeeper.address import lineage, parent_of
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.plurals import counted
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import ledger_manager, placement
from turnout.storage.ledger_storage import Quorum, TooFewBookies

log = logging.getLogger(__name__)

QUARANTINE_S: Final = 30.0
_LOOKUP_S: Final = 2.0


class ExpiringSet:
    """A set whose members each leave `keep_s` after they were last added."""

    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._until: dict[str, float] = {}

    def add(self, bookie: str) -> None:
        self._until[bookie] = time.monotonic() + self._keep_s

    def current(self) -> set[str]:
        now = time.monotonic()
        self._until = {bookie: until for bookie, until in self._until.items() if until > now}
        return set(self._until)


class BookieWatcher:
    """Finds bookies in ZooKeeper and picks ensembles from them: BookKeeper's `BookieWatcher`.

    It sets no watch, but reads the writable bookies and their racks for each placement. A bookie that fails is
    quarantined for `QUARANTINE_S`, during which it is chosen only if no other will do.
    """

    def __init__(
        self, store: ZooKeeperMetadataStore, root: str, cluster: str, given_racks: Callable[[], Awaitable[bytes | None]]
    ) -> None:
        self._store = store
        self._cluster = cluster
        self._given_racks = given_racks
        # Racks are at the top of the brokers' chroot. Spark is not told where that is, but it is most often here.
        self._rack_paths = [f"{folder}/bookies" for folder in ("", *lineage(parent_of(root)))]
        self._rack_paths = [path for path in self._rack_paths if path != root]
        self._addresses: dict[str, tuple[str, int]] = {}
        self._random = random.Random()
        self._warned_paths = ExpiringSet(600)
        self.last_writable: set[str] = set()
        """As they were when a ledger was last placed."""
        self.quarantined = ExpiringSet(QUARANTINE_S)
        """A dead bookie stays registered until its session expires. So failures are noted here."""

    async def writable(self) -> set[str]:
        return set(await self._store.children(ledger_manager.WRITABLE)) - {"readonly"}

    async def place(self, slots: Sequence[str | None], quorum: Quorum, avoid: Collection[str] = ()) -> tuple[str, ...]:
        """Fills an ensemble's empty slots."""
        writable, racks = await asyncio.gather(self.writable(), self._racks())
        self.last_writable = writable
        racks = placement.racks_of(writable.union(filter(None, slots)), racks)
        if chosen := placement.place(
            slots, quorum, writable - {*avoid}, self.quarantined.current(), racks, self._random
        ):
            return chosen
        if any(slots) or avoid:
            raise StorageError(f"{self._cluster} has no writable bookie to spare")
        raise TooFewBookies(
            f"a ledger needs {counted(quorum.ensemble, 'writable bookie')}, and {self._cluster} has {len(writable)}. "
            "Start more, or lower the ensemble size"
        )

    async def locate(self, bookie: str) -> tuple[str, int] | None:
        """Reads go on while ZooKeeper is away, so the last known address serves, and then the id, if it is one."""
        with suppress(MetadataError, TimeoutError):
            async with asyncio.timeout(_LOOKUP_S if self._fallback(bookie) else None):
                if self._store.session.connected or not self._fallback(bookie):
                    await self._look_up(bookie)
        return self._fallback(bookie)

    def _fallback(self, bookie: str) -> tuple[str, int] | None:
        host, _, port = bookie.rpartition(":")
        is_address = host and port.isdecimal() and int(port) < 2**16
        return self._addresses.get(bookie) or ((host.strip("[]"), int(port)) if is_address else None)

    async def _look_up(self, bookie: str) -> None:
        for folder in (ledger_manager.WRITABLE, ledger_manager.READ_ONLY):
            with suppress(DecodeError, ValueError):
                record = await self._store.get(f"{folder}/{bookie}")
                for endpoint in pb.Registration.FromString(record.value).endpoints:
                    if endpoint.protocol == "bookie-rpc":
                        self._addresses[bookie] = (endpoint.host, endpoint.port)
                        return

    async def _racks(self) -> dict[str, str]:
        racks: dict[str, str] = {}
        if (given := await self._given_racks()) is not None:
            records = {"/bookies": given}
        else:
            found = await asyncio.gather(*map(self._store.session.get, self._rack_paths))
            records = {path: node[0] for path, node in zip(self._rack_paths, found, strict=True) if node}
        for path, record in records.items():
            try:
                racks |= placement.parse_racks(record)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                if path not in self._warned_paths.current():
                    self._warned_paths.add(path)
                    log.warning("placing ledgers without the racks in %s, which cannot be read: %s", path, error)
        return racks
