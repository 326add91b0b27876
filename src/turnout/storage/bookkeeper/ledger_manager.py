"""The ledgers' records in ZooKeeper, in BookKeeper's hierarchical layout.

The constants and functions say where things are: the cluster's root, the nodes below it, and a ledger's path.
`LedgerManager` reads and changes the records.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Final
from urllib.parse import parse_qs

from turnout.errors import BadRequest, MetadataError, StorageError
from turnout.metadata.store import ABSENT, Delete, OutcomeUnknown, Record, VersionConflict
from turnout.metadata.zookeeper.address import ZooKeeperAddress, lineage
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.storage.bookkeeper.ledger_metadata import LedgerMetadata
from turnout.storage.ledger_storage import LedgerExists, NoSuchLedger

EXAMPLE_URI: Final = "zk+hierarchical://host:port/ledgers"
_SCHEMES: Final = ("zk+hierarchical", "zk+null", "zk")
_PULSARS_DRIVER: Final = "metadata-store:zk:"
_CONFIG_PATH: Final = "configFilePath"

LAYOUT: Final = "/LAYOUT"
IDENTITY: Final = "/INSTANCEID"
WRITABLE: Final = "/available"
READ_ONLY: Final = "/available/readonly"
SHORT_IDS: Final = "/idgen"
LONG_IDS: Final = "/idgen-long"

SHORT_ID_LIMIT: Final = 2**31 - 1
"""Ids from here on have the long form of path. No counter issues a number this high."""

_KNOWN_MANAGERS: Final = ("HierarchicalLedgerManagerFactory", "PulsarLedgerManagerFactory")
_MAX_CACHED: Final = 1024
_ATTEMPTS: Final = 3


def parse_uri(uri: str) -> ZooKeeperAddress:
    if has_pulsars_driver(uri):
        servers = uri.removeprefix(_PULSARS_DRIVER).removeprefix("//")
        address = ZooKeeperAddress.parse(servers.partition("?")[0] if config_path_in(uri) else servers, EXAMPLE_URI)
        return address._replace(root=f"{address.root}/ledgers")
    scheme, _, rest = uri.partition("://")
    if scheme not in _SCHEMES:
        raise BadRequest(f"cannot use a URI that starts with {uri.partition(':')[0][:40]!r}: expected {EXAMPLE_URI}")
    address = ZooKeeperAddress.parse(rest, EXAMPLE_URI)
    if not address.root:
        raise BadRequest(f"the URI does not say where in ZooKeeper the ledgers are: expected {EXAMPLE_URI}")
    return address


def has_pulsars_driver(uri: str) -> bool:
    return uri.startswith(_PULSARS_DRIVER)


def config_path_in(uri: str) -> str:
    """Pulsar's driver takes a file of ZooKeeper's properties as `?configFilePath=PATH`."""
    parameters = parse_qs(uri.partition("?")[2]) if has_pulsars_driver(uri) else {}
    return parameters[_CONFIG_PATH][-1] if list(parameters) == [_CONFIG_PATH] else ""


def check_layout(record: bytes, cluster: str) -> None:
    """A cluster that was set up by Pulsar's own driver may have no such record."""
    manager = record.decode(errors="replace").partition("\n")[2].partition(":")[0].rpartition(".")[2]
    if record and manager not in _KNOWN_MANAGERS:
        raise StorageError(f"{cluster} has the ledger layout {manager[:80]!r}. Turnout knows only the hierarchical one")


def ledger_path(ledger_id: int) -> str:
    if not 0 <= ledger_id < 2**63:
        raise StorageError(f"{ledger_id} is not a ledger id: BookKeeper's go from 0 to 2**63 - 1")
    if ledger_id < SHORT_ID_LIMIT:
        digits = f"{ledger_id:010}"
        return f"/{digits[:2]}/{digits[2:6]}/L{digits[6:]}"
    digits = f"{ledger_id:019}"
    return f"/{digits[:3]}/{digits[3:7]}/{digits[7:11]}/{digits[11:15]}/L{digits[15:]}"


class LedgerManager:
    """Creates, reads, changes and deletes ledgers' records: BookKeeper's `HierarchicalLedgerManager`.

    Writers, recoverers and AutoRecovery all change a record, so every change is a compare-and-set. Only closed ledgers
    are cached, since their ends are final. `get` always asks ZooKeeper.
    """

    def __init__(self, store: ZooKeeperMetadataStore, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._closed: dict[int, LedgerMetadata] = {}

    async def add(self, ledger: LedgerMetadata) -> None:
        try:
            await self._store.put(ledger_path(ledger.id), ledger.encode(), ABSENT)
        except VersionConflict:
            raise LedgerExists(f"{self._cluster} already has a ledger {ledger.id}") from None

    async def get(self, ledger_id: int) -> LedgerMetadata:
        return self._cache(self._decode(ledger_id, await self._store.get(ledger_path(ledger_id))))

    def cached(self, ledger_id: int) -> LedgerMetadata | None:
        """A closed ledger as it last stood. Since then it may have been deleted, or moved to other bookies."""
        ledger = self._closed.get(ledger_id)
        return ledger and self._cache(ledger)

    async def change(self, ledger_id: int, change: Callable[[LedgerMetadata], LedgerMetadata]) -> LedgerMetadata:
        """`change` must do nothing more when it meets its own result, since a reply may be lost."""

        def rewrite(record: Record) -> bytes | None:
            after = change(before := self._decode(ledger_id, record))
            return None if after == before else after.encode()

        attempts_left = _ATTEMPTS
        while True:
            try:
                return self._cache(self._decode(ledger_id, await self._store.update(ledger_path(ledger_id), rewrite)))
            except OutcomeUnknown:
                if not (attempts_left := attempts_left - 1):
                    raise

    async def remove(self, ledger_id: int) -> None:
        """Bookies drop the entries once they notice that the record is gone."""
        *folders, path = lineage(ledger_path(ledger_id))
        try:
            await self._store.commit(Delete(path))
        except OutcomeUnknown:
            await self._store.commit(Delete(path))
        self._closed.pop(ledger_id, None)
        # Every bookie walks all of these folders at each collection. A ledger created meanwhile keeps its own.
        with suppress(MetadataError):
            while folders and await self._store.is_leaf(folders[-1]):
                await self._store.commit(Delete(folders.pop()))

    def _decode(self, ledger_id: int, record: Record) -> LedgerMetadata:
        if record.version == ABSENT:
            self._closed.pop(ledger_id, None)
            raise NoSuchLedger(f"{self._cluster} has no ledger {ledger_id}")
        return LedgerMetadata.decode(ledger_id, record.value)

    def _cache(self, ledger: LedgerMetadata) -> LedgerMetadata:
        if ledger.closed:
            self._closed.pop(ledger.id, None)
            self._closed[ledger.id] = ledger
            if len(self._closed) > _MAX_CACHED:
                del self._closed[next(iter(self._closed))]
        return ledger
