"""What keeps a namespace on Apache Pulsar: whatever Turnout would not serve as Pulsar does."""

import math
import re
from typing import Final, NamedTuple

import msgspec

from turnout.cluster import paths
from turnout.model import json_records
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import KeyedLocks
from turnout.takeover import system_tables, transactions
from turnout.takeover.policy_events import EVENTS
from turnout.takeover.precheck import inspect_namespace
from turnout.takeover.stores import ExistingStores

_ASSIGNMENTS: Final = TopicName.parse("public/functions/assignments")
"""Its keys are `tenant/namespace/function:instance`, for Functions and connectors alike."""
_WORKERS_TOPICS: Final = ("assignments", "coordinate", "metadata")
_ASSIGNMENTS_AGE_S: Final = 2.0


class IsolationPolicy(msgspec.Struct, frozen=True):
    """Pulsar's `NamespaceIsolationData`. Every item is a regular expression."""

    namespaces: list[str] | None = None
    primary: list[str] | None = None
    secondary: list[str] | None = None


async def isolation_policies(stores: ExistingStores) -> dict[str, IsolationPolicy]:
    path = f"{paths.CLUSTERS}/{stores.settings.cluster_name}/namespaceIsolationPolicies"
    found = json_records.decode((await stores.configuration.get(path)).value or b"{}", dict, path)
    return msgspec.convert(found, dict[str, IsolationPolicy])


def matches(patterns: list[str] | None, text: str) -> bool:
    """A pattern that only Java can read counts as a match."""
    try:
        return any(re.fullmatch(pattern, text) for pattern in patterns or ())
    except re.error:
        return True


class _Known(NamedTuple):
    fingerprint: tuple[object, ...]
    at_s: float
    blockers: list[str]


class Blockers:
    """Remembers each namespace's blockers, since finding them reads the records of all its topics.

    They are found anew whenever the namespace's policies, its topics' policies or its transactions have changed. An
    error in reading them is raised, and is no blocker.
    """

    def __init__(self, stores: ExistingStores) -> None:
        self._stores = stores
        self._known: dict[NamespaceName, _Known] = {}
        self._finding = KeyedLocks[NamespaceName]()
        self._functions: tuple[float, set[str]] | None = None

    def checked_at_s(self, namespace: NamespaceName) -> float:
        return known.at_s if (known := self._known.get(namespace)) else -math.inf

    def last_found(self, namespace: NamespaceName) -> list[str] | None:
        return known.blockers if (known := self._known.get(namespace)) else None

    async def of(self, namespace: NamespaceName, max_age_s: float) -> list[str]:
        """`max_age_s` is for what only the topics' own records show, such as an offloaded ledger."""
        async with self._finding.hold(namespace):
            fingerprint, now_s = await self._fingerprint(namespace, max_age_s), clock.monotonic()
            known = self._known.get(namespace)
            if not known or known.fingerprint != fingerprint or now_s - known.at_s >= max_age_s:
                known = self._known[namespace] = _Known(fingerprint, now_s, await self._find(namespace))
            return known.blockers

    async def _fingerprint(self, namespace: NamespaceName, max_age_s: float) -> tuple[object, ...]:
        stores = self._stores
        return (
            (await stores.cluster.resources.fresh_namespace(namespace)).version,
            (await stores.store.get(f"{paths.LOCAL_POLICIES}/{namespace}")).version,
            await self._functions_in(namespace, max_age_s),
            *[
                await system_tables.fingerprint(stores, TopicName(namespace, it))
                for it in (EVENTS, *transactions.TABLES)
            ],
        )

    async def _find(self, namespace: NamespaceName) -> list[str]:
        found = list(map(str, await inspect_namespace(self._stores, namespace)))
        if functions := await self._functions_in(namespace, _ASSIGNMENTS_AGE_S):
            found.append(f"{namespace}: it has Pulsar Functions or connectors: {', '.join(functions[:10])}")
        if all([await self._stores.cluster.catalog.exists(TopicName(namespace, it)) for it in _WORKERS_TOPICS]):
            found.append(f"{namespace}: it holds the topics of the workers that run Pulsar Functions")
        for name, policy in (await isolation_policies(self._stores)).items():
            if matches(policy.namespaces, str(namespace)):
                found.append(f"{namespace}: the isolation policy {name!r} is not enforced")
        return found

    async def _functions_in(self, namespace: NamespaceName, max_age_s: float) -> list[str]:
        if not self._functions or clock.monotonic() - self._functions[0] >= min(max_age_s, _ASSIGNMENTS_AGE_S):
            keys = await system_tables.read_rows(self._stores, _ASSIGNMENTS)
            self._functions = clock.monotonic(), {key.rpartition(":")[0] for key in keys}
        return sorted(name for name in self._functions[1] if name.startswith(f"{namespace}/"))
