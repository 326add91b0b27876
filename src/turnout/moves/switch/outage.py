"""What cannot be read just now. The leader and each broker publish their part, so that any broker can tell all."""

from collections.abc import Iterable
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import MetadataStore
from turnout.model import records
from turnout.model.tasks import for_each

MAX_LISTED: Final = 500
MAX_REASON_CHARS: Final = 400


class UnreadableLedger(msgspec.Struct, frozen=True, rename="camel"):
    topic: str
    ledger_id: int
    bookie_cluster: str
    end_unknown: bool
    reason: str


class UnreachableCluster(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    ledgers: int
    bytes: int
    reason: str


class Outage(records.TurnoutRecord, frozen=True):
    clusters: tuple[UnreachableCluster, ...] = ()
    """Those that were left by force, hold live ledgers, and do not answer."""
    ledgers: tuple[UnreadableLedger, ...] = ()
    """Gaps, and ledgers that someone is waiting for."""

    @classmethod
    def of(cls, ledgers: Iterable[UnreadableLedger], clusters: Iterable[UnreachableCluster] = ()) -> "Outage":
        distinct = {(each.topic, each.ledger_id): each for each in ledgers}
        return cls(tuple(clusters), tuple(distinct[key] for key in sorted(distinct)[:MAX_LISTED]))


async def read_outage(store: MetadataStore) -> Outage:
    async def read(path: str) -> Outage:
        found = await store.get(path)
        return records.decode(found.value, Outage, path) if found.value else Outage()

    of_brokers = [f"{paths.UNREADABLE}/{name}" for name in await store.children(paths.UNREADABLE)]
    parts = await for_each([*of_brokers, paths.OUTAGE], read)
    return Outage.of((each for part in parts for each in part.ledgers), parts[-1].clusters)
