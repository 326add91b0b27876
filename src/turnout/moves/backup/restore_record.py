"""The cluster's record of what it has restored from one backup location."""

from collections.abc import Callable
from typing import Final

from turnout.cluster import paths
from turnout.metadata.store import Check, MetadataStore, Put, Record, Versioned
from turnout.model import json_records
from turnout.moves.switch.state import AT_REST, SwitchRecord
from turnout.protocol.names import encode_segment

ADOPTION_MS: Final = 60_000
"""The leader takes a command to have stopped when it has not been heard from for this long."""


class RestoreRecord(json_records.TurnoutRecord, frozen=True):
    """It outlives the restore, for `status`. A later restore from the location begins it anew."""

    location: str
    identity: str
    started_at_ms: int
    backups: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()
    """The backups of which a command has not created every topic that it meant to."""
    successor_of: tuple[str, ...] = ()
    """The clusters of which a whole backup has been restored. This one's backups continue theirs."""
    adopting_until_ms: int = 0
    """The leader leaves the location alone until then, as more topics are coming."""
    evacuation_run: int | None = None
    """The run of the switch's record that the leader began last for it. None if topics have come since."""
    waiting_for: str | None = None
    finished_at_ms: int | None = None

    def has_been_tried(self, switch: SwitchRecord, storage: str) -> bool:
        """Whether an evacuation has ended since its last topic came, and nothing else has run after that."""
        is_recent = self.evacuation_run is not None and switch.run >= self.evacuation_run
        return is_recent and switch.phase in AT_REST and switch.source == storage


def path_of(identity: str) -> str:
    return f"{paths.RESTORES}/{encode_segment(identity)}"


async def read(store: MetadataStore, identity: str) -> RestoreRecord | None:
    return _decode(path := path_of(identity), await store.get(path))


async def read_all(store: MetadataStore) -> list[Versioned[RestoreRecord]]:
    found = {
        path: await store.get(path)
        for path in (f"{paths.RESTORES}/{it}" for it in await store.children(paths.RESTORES))
    }
    return [
        Versioned(it, Check(path, record.version)) for path, record in found.items() if (it := _decode(path, record))
    ]


async def change(
    store: MetadataStore, identity: str, changed: Callable[[RestoreRecord | None], RestoreRecord | None]
) -> None:
    """For a command. It also wakes the leader, which watches the folder's own record."""

    def encoded(found: Record) -> bytes | None:
        after = changed(_decode(path_of(identity), found))
        return json_records.encode(after) if after else None

    await store.update(path_of(identity), encoded, [Put(paths.RESTORES, b"")])


def _decode(path: str, record: Record) -> RestoreRecord | None:
    return json_records.decode(record.value, RestoreRecord, path) if record.value else None
