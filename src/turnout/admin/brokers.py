"""The routes that list and drain this cluster's brokers, and show their stores, stats and health."""

from turnout import __version__
from turnout.admin.http.routing import ADMIN, AdminRequest, RawResponse, Route, Routes
from turnout.admin.replication_totals import replication_totals
from turnout.auth.principals import Access
from turnout.broker.broker import NotOwner
from turnout.cluster.membership import BrokerInfo
from turnout.errors import NotFound, Unavailable
from turnout.storage.probe import probe

routes = Routes(f"{ADMIN}/brokers")


@routes.add("GET", "", Access.SUPERUSER)
@routes.add("GET", "/{cluster}", Access.SUPERUSER)
async def list_brokers(call: AdminRequest) -> object:
    call.check_own_cluster()
    return [broker.ref.id for broker in await call.broker.membership.live()]


@routes.add("GET", "/leaderBroker", Access.SUPERUSER)
async def leader(call: AdminRequest) -> object:
    if not (found := await call.broker.membership.leader()):
        raise NotFound("the cluster has no leader just now. Try again once the brokers have elected one")
    return {"serviceUrl": found.web_url, "brokerId": found.ref.id, "clusterName": call.cluster.settings.cluster_name}


@routes.add("GET", "/{cluster}/{broker}/ownedNamespaces", Access.SUPERUSER)
async def owned_bundles(call: AdminRequest) -> object:
    call.check_own_cluster()
    bundles = await call.broker.ownership.owned_by((await _named_broker(call)).ref)
    return {str(each): {"broker_assignment": "shared", "is_controlled": False, "is_active": True} for each in bundles}


@routes.add("GET", "/{broker}/stats", Access.SUPERUSER)
async def get_stats(call: AdminRequest) -> object:
    """Over the topics that it has loaded."""
    if (named := await _named_broker(call)).ref != (me := call.broker.membership.me).ref:
        raise NotOwner("this call", named)
    topics, summary = call.broker.loaded, await replication_totals(call.broker)
    return {
        "topics": len(topics),
        "msgRateIn": sum(topic.publish_path.meter.rates()[0] for topic in topics),
        "msgRateOut": sum(each.meter.rates()[0] for topic in topics for each in topic.subscriptions.values()),
        "drained": me.drained,
        "leaving": me.leaving,
        "replication": [
            {"namespace": namespace, "remoteCluster": remote, **total}
            for (namespace, remote), total in sorted(summary.by_remote.items())
        ],
    }


@routes.add("POST", "/{broker}/drain", Access.SUPERUSER)
async def drain(call: AdminRequest) -> None:
    await call.moves.transfers.drain(await _named_broker(call))


@routes.add("POST", "/{broker}/undrain", Access.SUPERUSER)
async def undrain(call: AdminRequest) -> None:
    await call.moves.transfers.undrain(call["broker"])


@routes.add("GET", "/balance-plan", Access.SUPERUSER)
async def balance_plan(call: AdminRequest) -> object:
    return await call.moves.balancer.plan()


@routes.add("GET", "/internal-configuration", Access.SUPERUSER)
async def stores(call: AdminRequest) -> object:
    settings, registry = call.cluster.settings, call.cluster.storage
    active = await registry.get(await registry.active())
    return {
        "metadataStoreUrl": settings.metadata_url,
        "configurationMetadataStoreUrl": settings.configuration_url or settings.metadata_url,
        "bookkeeperMetadataServiceUri": active.metadata_service_uri,
    }


@routes.add("GET", "/version", Access.ANYONE)
async def version(call: AdminRequest) -> object:
    return RawResponse(__version__.encode())


@routes.add("GET", "/ready", Access.ANYONE)
async def ready(call: AdminRequest) -> object:
    if call.broker.not_ready_reason or call.broker.membership.me.leaving:
        raise Unavailable(call.broker.not_ready_reason or "the broker is shutting down")
    return RawResponse(b"ok")


async def status_page(call: AdminRequest) -> object:
    await ready(call)
    return RawResponse(b"OK")


routes.append(Route("GET", "/status.html", Access.ANYONE, status_page))


@routes.add("GET", "/health", Access.SUPERUSER)
async def health(call: AdminRequest) -> object:
    """Reads metadata, and writes to and reads from the active storage."""
    if (wanted := call.query.get("brokerId", "").strip()) not in ("", call.broker.membership.ref.id):
        raise NotOwner("this call", await _live_broker(call, wanted))
    registry = call.cluster.storage
    await probe(await registry.router.get(await registry.active()), call.cluster.ledgers.quorum)
    return await ready(call)


async def _named_broker(call: AdminRequest) -> BrokerInfo:
    return await _live_broker(call, call["broker"])


async def _live_broker(call: AdminRequest, broker_id: str) -> BrokerInfo:
    if broker := await call.broker.membership.find(broker_id):
        return broker
    raise NotFound(
        f"Broker id {broker_id!r} not found in available brokers: there is no live broker of that name. "
        "`turnout admin brokers list` shows their names"
    )
