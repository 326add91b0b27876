"""The one record in which a green cluster notes what it expects from Apache Pulsar."""

from collections.abc import Callable
from typing import Final

import msgspec

from turnout.metadata.store import ABSENT, MetadataStore, Record
from turnout.model import json_records
from turnout.model.migration_types import Scope
from turnout.protocol.names import TopicName

PATH: Final = "/turnout/green"


class Source(msgspec.Struct, frozen=True, rename="camel"):
    """A blue cluster."""

    admin_url: str
    cluster: str


class GreenRecord(json_records.TurnoutRecord, frozen=True):
    expected: dict[str, Source] = msgspec.field(default_factory=dict)
    """By the text of each scope that `takeover expect` has prepared, until `takeover finish`."""
    provisioned_at_ms: dict[str, int] = msgspec.field(default_factory=dict)
    """When a call that may be Pulsar's last asked to create each tenant or namespace. Old items are dropped."""
    is_finished: bool = False
    """Whether `takeover finish` has ever ended the expecting. That command can be repeated."""

    def source_of(self, scope: Scope) -> Source | None:
        return next((self.expected[each] for each in scope.enclosing if each in self.expected), None)

    def expects(self, topic: TopicName) -> bool:
        """Its clients may still be on blue, so that it seems unused here."""
        return any(topic in Scope(text) for text in self.expected)


async def read(store: MetadataStore) -> GreenRecord:
    return _decode(await store.get(PATH))


async def update(store: MetadataStore, change: Callable[[GreenRecord], GreenRecord]) -> GreenRecord:
    def changed(stored: Record) -> bytes | None:
        after = change(before := _decode(stored))
        return None if after == before else json_records.encode(after)

    return _decode(await store.update(PATH, changed))


def _decode(stored: Record) -> GreenRecord:
    return GreenRecord() if stored.version == ABSENT else json_records.decode(stored.value, GreenRecord, PATH)
