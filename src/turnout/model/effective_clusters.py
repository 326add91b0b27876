"""Which clusters serve a topic, and which get its messages (PIP-321). No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Self

from turnout.errors import TurnoutError
from turnout.protocol.pb import wire_pb2 as wire

REPLICATION: Final = "replication_clusters"
ALLOWED: Final = "allowed_clusters"
"""The two lists' keys in a namespace's JSON. A topic may have the first."""
ONLY_HERE: Final = "__local__"
"""What clients name as a message's only cluster, to keep it from being replicated."""
REPLICATOR_PREFIX: Final = "pulsar.repl."
"""Starts the name of a replicator's cursor, and of its producer."""


class NotServed(TurnoutError):
    """The namespace belongs to other clusters than the one that was asked."""

    status, code = 412, wire.NOT_ALLOWED

    def __init__(self, namespace: object, reach: "ReplicationClusters") -> None:
        super().__init__(
            f"namespace {namespace} is not served by cluster {reach.local!r}, but by {listed(reach.serving)}. Add it "
            "with `namespaces set-allowed-clusters` or `namespaces set-clusters`"
        )


@dataclass(frozen=True, slots=True)
class ReplicationClusters:
    """The allowed and replication clusters that are in force for a namespace or a topic, as `local` sees them.

    `serving` is never empty: a namespace that names no cluster is served by the local one.
    """

    local: str
    serving: frozenset[str]
    """Where the namespace's topics may be created and used."""
    by_default: frozenset[str]
    """Where a message goes that names no cluster."""
    is_limited: bool
    """Whether someone set the allowed clusters. Only then is a list refused for going beyond them."""

    @classmethod
    def of(cls, local: str, namespace: Mapping[str, Any], topic: Mapping[str, Any] | None = None) -> Self:
        allowed, inherited = frozenset(namespace.get(ALLOWED) or ()), frozenset(namespace.get(REPLICATION) or ())
        serving = allowed | inherited or frozenset({local})
        own = frozenset((topic or {}).get(REPLICATION) or ())
        return cls(local, serving, (own & serving if allowed else own) if own else inherited, bool(allowed))

    @property
    def is_served(self) -> bool:
        return self.local in self.serving

    @property
    def remotes(self) -> frozenset[str]:
        """Every cluster that a message can be sent to."""
        return (self.serving | self.by_default) - {self.local}

    def reaches(self, cluster: str) -> bool:
        return cluster in self.serving or cluster in self.by_default or cluster in (self.local, ONLY_HERE)


def listed(clusters: frozenset[str] | set[str]) -> str:
    return ", ".join(repr(name[:80]) for name in sorted(clusters)[:20])
