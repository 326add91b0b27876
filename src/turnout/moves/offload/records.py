"""What is stored about offloads, besides the ledgers' own addresses: each topic's last request, and what has failed."""

from enum import StrEnum
from typing import Final

from turnout.cluster import paths
from turnout.metadata.store import Check, MetadataStore, Versioned
from turnout.model import json_records
from turnout.moves.switch.state import FailedLedger
from turnout.protocol.names import TopicName, decode_segment, encode_segment
from turnout.runtime.tasks import for_each

PROGRESS_RUN: Final = 1
"""Offloading has no runs, so its progress always has this number."""


class OffloadState(StrEnum):
    """Under the names of Pulsar's `LongRunningProcessStatus`."""

    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    ERROR = "ERROR"


class OffloadRequest(json_records.TurnoutRecord, frozen=True):
    """An operator's `topics offload`. The leader ends it, and forgets it a day later."""

    before_ledger_id: int
    """The ledgers with lower ids are to be offloaded. All of those were sealed when the request came."""
    state: OffloadState = OffloadState.RUNNING
    error: str = ""
    ended_at_ms: int = 0


class OffloadFailures(json_records.TurnoutRecord, frozen=True):
    """The ledgers that are due, and that the leader has failed to offload or to check. It keeps trying."""

    ledgers: tuple[FailedLedger, ...] = ()
    """The first few hundred."""
    count: int = 0


def request_path(topic: TopicName) -> str:
    return f"{paths.OFFLOAD_REQUESTS}/{encode_segment(str(topic))}"


async def read_request(store: MetadataStore, topic: TopicName) -> Versioned[OffloadRequest | None]:
    found = await store.get(path := request_path(topic))
    request = json_records.decode(found.value, OffloadRequest, path) if found.value else None
    return Versioned(request, Check(path, found.version))


async def read_requests(store: MetadataStore) -> dict[str, Versioned[OffloadRequest]]:
    """By topic."""
    names = list(map(decode_segment, await store.children(paths.OFFLOAD_REQUESTS)))
    found = await for_each(names, lambda name: read_request(store, TopicName.parse(name)))
    return {name: Versioned(it.value, it.unchanged) for name, it in zip(names, found, strict=True) if it.value}


async def read_failures(store: MetadataStore) -> OffloadFailures:
    found = await store.get(path := paths.OFFLOAD_FAILURES)
    return json_records.decode(found.value, OffloadFailures, path) if found.value else OffloadFailures()
