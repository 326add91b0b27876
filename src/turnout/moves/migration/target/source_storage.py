"""Blue's storage as green sees it: registered by its identity, read by address, and then evacuated."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.cluster.ledgers.data_folder_relocation import is_other_folder
from turnout.cluster.services import ClusterServices
from turnout.errors import BadRequest, Conflict, StorageError, TurnoutError
from turnout.model.migration_types import Scope
from turnout.moves.migration.rpc import Evacuate, SourceStorage
from turnout.moves.switch.participant import ROLL_LEDGER
from turnout.moves.switch.service import SwitchService
from turnout.moves.switch.state import AT_REST
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each


async def unreachable(cluster: ClusterServices, storages: Sequence[SourceStorage]) -> list[str]:
    problems, known = [], {each.identity: each for each in await cluster.storage.clusters()}
    for each in storages:
        # A copy of a folder has its identity, so its ledgers would be read and deleted in the other folder.
        if (ours := known.get(each.identity)) and await is_other_folder(each.uri, ours.metadata_service_uri):
            problems.append(
                f"storage cluster {each.name!r} at {each.uri} and the target's {ours.name!r} at "
                f"{ours.metadata_service_uri} are copies of one folder. Switch either cluster to new storage"
            )
            continue
        try:
            await (await cluster.backends.open_storage(each.uri, identity=each.identity)).close()
        except TurnoutError as error:
            problems.append(f"storage cluster {each.name!r} is out of reach: {error}")
    return problems


async def local_names(cluster: ClusterServices, source_name: str, storages: Sequence[SourceStorage]) -> dict[str, str]:
    """Maps blue's names for its storage clusters to ours, registering those that are new here."""
    registry, names = cluster.storage, {}
    for storage in storages:
        for _ in range(2):
            known = {each.identity: each.name for each in await registry.clusters()}
            if storage.identity in known:
                names[storage.name] = known[storage.identity]
                break
            if problems := await unreachable(cluster, [storage]):
                raise StorageError(problems[0])
            name = f"{source_name}-{storage.name}"[:200]
            name += f"-{storage.identity[:8]}" if name in known.values() else ""
            with suppress(BadRequest):  # Another topic's owner was quicker.
                await registry.register(name, storage.uri, deprecated=True, identity=storage.identity)
        else:
            raise StorageError(f"cannot register {source_name}'s storage cluster {storage.name!r}")
    return names


async def evacuate(broker: Broker, broker_rpc: BrokerRpc, switch: SwitchService, request: Evacuate) -> dict[str, str]:
    """Takes the next step towards needing none of it, and says what each topic that still does waits for."""
    registry, scope = broker.cluster.storage, Scope.parse(request.scope)
    active = await registry.active()
    clusters = await registry.clusters()
    # An archive that this cluster has registered for itself is as much its own as the active cluster is.
    own = {active, *(each.name for each in clusters if each.kind and not each.deprecated)}
    of_source = {each.name for each in clusters if each.identity in request.identities} - own
    before = (await switch.driver.read()).value
    references = await all_references(broker, frozen=True)
    needed = [
        each for each in references if each.copies.live.cluster in of_source and TopicName.parse(each.topic) in scope
    ]
    ours = [each for each in needed if not each.is_frozen]
    if unrolled := sorted({each.topic for each in ours if not each.sealed}):
        await for_each(unrolled, lambda name: broker_rpc.to_owner(TopicName.parse(name), ROLL_LEDGER, name))
    failed = {(each.topic, each.ledger_id): each.reason for each in before.failed}
    why = "to be copied" if before.source in of_source else f"to be copied, once a storage {before.operation} has ended"
    if before.phase in AT_REST and (fresh := [each for each in ours if (each.topic, each.ledger_id) not in failed]):
        try:
            await switch.evacuate(fresh[0].copies.live.cluster, None)
            why = "to be copied"
        except Conflict as error:
            why = f"to be copied, which cannot start yet: {error}"
    waiting = {
        topic: f"{counted(count, 'ledger')} {why}" for topic, count in Counter(each.topic for each in ours).items()
    }
    for each in needed:
        if each.is_frozen and (cluster := await _third_cluster(broker, each.topic, request)):
            waiting[each.topic] = moved_on(cluster) + _cure(cluster, request)
        elif not each.is_frozen and (reason := failed.get((each.topic, each.ledger_id))):
            waiting[each.topic] = (
                f"ledger {each.ledger_id} failed: {reason}. Run `turnout admin bookie-clusters retry` on that cluster"
            )
    return waiting


def moved_on(cluster: str) -> str:
    """Blue knows by these words which topics wait for a cluster that its operator has given up."""
    return f"it has moved on to {cluster!r}, and that cluster still reads its history from here"


def _cure(cluster: str, request: Evacuate) -> str:
    if not request.origin:
        return ""
    return (
        f". If that cluster is gone for good, run `turnout admin migrations force {request.origin.migration} "
        f"--cluster {cluster}`"
    )


async def _third_cluster(broker: Broker, topic: str, request: Evacuate) -> str | None:
    """Where a topic has gone from here. None if that is back to blue."""
    if not (location := (await broker.cluster.topic_locations.of(TopicName.parse(topic))).value):
        return "another cluster"
    return None if request.origin and location.remote.id == request.origin.remote.id else location.remote.name
