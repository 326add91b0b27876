"""The calls by which a blue Apache Pulsar provisions green, if `clusterMigrationAutoResourceCreation` is set there.

Before it moves a topic, Pulsar creates its tenant, then its namespace from blue's stored record, and then each of its
subscriptions at the earliest position. It takes 409 for success. After any other refusal the topic stays on blue, and
Pulsar tries again at its next check.

Nothing marks these calls as Pulsar's, so they are known by their client, their bodies and their order. They may reach
different brokers, so the first two are noted in the metadata store.
"""

import logging
from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import green_record
from turnout.cluster.green_record import GreenRecord
from turnout.cluster.resources import Json
from turnout.errors import Conflict, PreconditionFailed, TurnoutError
from turnout.model.internal_cursors import COMPACTION
from turnout.model.migration_types import Scope
from turnout.protocol.names import NamespaceName, TopicName, check_name
from turnout.runtime import clock
from turnout.takeover.green import translation
from turnout.takeover.green.preparation import GreenPreparation
from turnout.takeover.green.pulsar_source import PulsarSource

log = logging.getLogger(__name__)

_RECENT_MS: Final = 120_000
_NOTED_AGAIN_MS: Final = 20_000
"""Pulsar calls for every topic, and one write stands for all the calls of this long."""


class ProvisioningCalls:
    """Looks at one call to create a tenant, a namespace or a subscription, before its route does."""

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, headers: Mapping[str, str]) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._broker_rpc = broker_rpc
        self.may_be_pulsars = (
            headers.get("User-Agent", "").startswith("Pulsar-Java") and not self._cluster.joining.pulsar
        )

    async def clusters_of_tenant(self, name: str, allowed: list[str]) -> list[str]:
        """A tenant that is expected gets this cluster in blue's place, and none that is unknown here."""
        if not self.may_be_pulsars:
            return allowed
        scope = Scope(check_name("tenant", name))
        found, local = await self._note(name), self._cluster.settings.cluster_name
        blues = {source.cluster for text, source in found.expected.items() if scope.overlaps(Scope(text))}
        if not blues.intersection(allowed):
            return allowed
        return sorted({local, *({*await self._cluster.resources.clusters()} - blues).intersection(allowed)})

    def with_advice(self, refusal: PreconditionFailed) -> PreconditionFailed:
        """For a tenant whose clusters are unknown here, as blue is if green has another name."""
        if not self.may_be_pulsars:
            return refusal
        reason = (
            f"{refusal}. If Apache Pulsar is migrating to this cluster, run `turnout admin takeover expect` here first"
        )
        log.warning("a tenant is refused: %.300s", reason)
        return PreconditionFailed(reason)

    async def policies_of_namespace(self, name: NamespaceName, given: Json) -> Json | None:
        """What to create it with instead, if it is expected and the call is Pulsar's."""
        bundles = given.get("bundles")
        is_stored_record = isinstance(bundles, dict) and bundles.get("boundaries") and "migrated" in given
        if not (self.may_be_pulsars and is_stored_record and _is_recent(await self._read(), name.tenant)):
            return None
        if not (source := (await self._note(str(name))).source_of(Scope(str(name)))):
            if given["migrated"]:
                raise _unprepared(name)
            return None
        if name in await self._cluster.resources.namespaces(name.tenant):  # Its record on blue need not be valid here.
            raise Conflict(f"Namespace already exists: {name}")
        policies, lacking = translation.namespace_policies(given, source.cluster, self._cluster.settings.cluster_name)
        if lacking:
            log.warning("%s is created without %.200r, which Turnout does not enforce", name, lacking)
        return policies

    async def prepare_subscription(self, topic: TopicName, name: str) -> bool:
        """For one at the earliest position. Returns whether the call is Pulsar's, and all that it needs is done."""
        if not (self.may_be_pulsars and _is_recent(found := await self._read(), str(topic.namespace))):
            return False
        if not (source := found.source_of(Scope(str(topic.namespace)))):
            raise _unprepared(topic.namespace)
        if topic.is_system:
            return False
        try:
            blue = await PulsarSource.open(self._cluster, source.admin_url)
            prepared = await GreenPreparation(self._broker, self._broker_rpc, blue).prepare_log(topic)
        except TurnoutError as error:  # Whatever it was, it must not reach Pulsar as a 409.
            log.warning("%s stays on Apache Pulsar for now: %s", topic, error)
            raise PreconditionFailed(f"{topic} cannot move here yet: {error}") from None
        if not prepared:
            return False
        if name in prepared.readers:  # A durable subscription of that name would shut the reader out.
            raise Conflict(f"Subscription already exists for topic: {name!r} is a reader of {topic}, and needs none")
        if name == COMPACTION:
            return prepared.is_compacted
        if name not in prepared.subscriptions:  # Pulsar's checks overlap, so a call can come after its reader has left.
            raise PreconditionFailed(
                f"Apache Pulsar is moving {topic} here, and has no subscription {name!r} on it. "
                "If this call is not Pulsar's, repeat it in two minutes"
            )
        return True

    async def _read(self) -> GreenRecord:
        return await green_record.read(self._cluster.store)

    async def _note(self, name: str) -> GreenRecord:
        def change(found: GreenRecord) -> GreenRecord:
            if _is_recent(found, name, _NOTED_AGAIN_MS):
                return found
            recent = {each: at_ms for each, at_ms in found.provisioned_at_ms.items() if _is_recent(found, each)}
            return replace(found, provisioned_at_ms=recent | {name: clock.time_ms()})

        return await green_record.update(self._cluster.store, change)


def _is_recent(found: GreenRecord, name: str, within_ms: int = _RECENT_MS) -> bool:
    return name in found.provisioned_at_ms and clock.time_ms() - found.provisioned_at_ms[name] < within_ms


def _unprepared(name: NamespaceName) -> PreconditionFailed:
    reason = (
        f"Apache Pulsar seems to be migrating {name} to this cluster, which is not prepared for it, so consumers would "
        f"drop messages. Run `turnout admin takeover expect --from PULSAR_ADMIN_URL --scope {name}` here, and Pulsar "
        "will go on by itself. If this call is not Pulsar's, repeat it in two minutes"
    )
    log.warning("%s", reason)
    return PreconditionFailed(reason)
