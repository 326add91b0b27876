"""The one record that says whether this cluster is joined with Apache Pulsar, and what the operator has handed over."""

from typing import Final, Self

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import ABSENT, Check, MetadataStore, Versioned
from turnout.model import json_records
from turnout.model.migration_types import Scope
from turnout.protocol.names import NamespaceName

PATH: Final = f"{paths.TAKEOVER}/join"
SYSTEM_NAMESPACE: Final = NamespaceName("pulsar", "system")
"""It holds the topics of Pulsar's load manager and transaction coordinator, so it stays with Pulsar until the end."""


class JoinRecord(json_records.TurnoutRecord, frozen=True):
    """It exists from the start of the first joined broker until the takeover is finished."""

    load_manager: str
    pulsar_version: str
    has_states_in_store: bool = False
    """Whether the extensible load manager keeps its table in ZooKeeper, and not in a system topic."""
    wishes: dict[str, bool] = msgspec.field(default_factory=dict)
    """By scope: whether Turnout is to serve it. The narrowest scope decides, also for a namespace that is new."""

    def wants(self, namespace: NamespaceName) -> bool:
        wishes = (self.wishes[scope] for scope in Scope(str(namespace)).enclosing if scope in self.wishes)
        return namespace != SYSTEM_NAMESPACE and next(wishes, False)

    def wishing(self, scope: Scope, for_turnout: bool) -> Self:
        """A wish replaces those for the scopes inside it."""
        kept = {text: wish for text, wish in self.wishes.items() if not scope.covers(Scope(text))}
        return msgspec.structs.replace(self, wishes=kept | {scope.text: for_turnout})


async def read(store: MetadataStore) -> Versioned[JoinRecord | None]:
    found = await store.get(PATH)
    record = None if found.version == ABSENT else json_records.decode(found.value, JoinRecord, PATH)
    return Versioned(record, Check(PATH, found.version))
