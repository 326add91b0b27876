"""Migrations to another cluster: Turnout's routes, and Pulsar's two, which start a drain."""

from contextlib import suppress
from itertools import islice
from typing import Any, Final

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, RawResponse, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.cluster import paths
from turnout.errors import BadRequest, NotFound, PreconditionFailed, TurnoutError
from turnout.model import json_records
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope
from turnout.moves.migration import rpc
from turnout.moves.migration.precheck import check_admin_url
from turnout.moves.migration.state import CANCELLABLE, Migration, MigrationPhase, all_migrations
from turnout.net.urls import split_hosts
from turnout.protocol.names import check_free_name, check_name

routes = Routes(ADMIN)

MAX_LISTED_TOPICS: Final = 1000
_PROBE_S: Final = 5.0
_UNDONE: Final = (MigrationPhase.CANCEL, MigrationPhase.CANCELLED, MigrationPhase.ROLLBACK, MigrationPhase.ROLLED_BACK)


class _Start(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    target_admin_url: str
    mode: MigrationMode = MigrationMode.CARRY
    scope: str | None = None
    dry_run: bool = False


class _Force(msgspec.Struct, forbid_unknown_fields=True):
    cluster: str | None = None
    subscription: str | None = None


class _Urls(msgspec.Struct, rename="camel", omit_defaults=True):
    service_url: str | None = None
    service_url_tls: str | None = None
    broker_service_url: str | None = None
    broker_service_url_tls: str | None = None


class _ClusterFlag(msgspec.Struct, rename="camel"):
    migrated: bool
    migrated_cluster_url: _Urls


@routes.add("POST", "/migrations", Access.SUPERUSER)
async def start(call: AdminRequest) -> object:
    _check_not_joined(call)
    given = call.body(_Start)
    target, scope = RemoteCluster("", "", check_admin_url(given.target_admin_url), ""), Scope.parse(given.scope)
    if given.dry_run:
        return await call.moves.migrations.plan(target, given.mode, scope)
    return StatusResponse(202, _summary(await call.moves.migrations.start(target, given.mode, scope)))


@routes.add("GET", "/migrations", Access.SUPERUSER)
async def list_migrations(call: AdminRequest) -> object:
    return [await _status(call, each) for each in await all_migrations(call.cluster.store)]


@routes.add("GET", "/migrations/{id}", Access.SUPERUSER)
async def status(call: AdminRequest) -> object:
    return await _status(call, await call.moves.migrations.get(call["id"]))


@routes.add("POST", "/migrations/{id}/rollback", Access.SUPERUSER)
async def roll_back(call: AdminRequest) -> object:
    await call.moves.migrations.roll_back(call["id"])
    return StatusResponse(202, await status(call))


@routes.add("POST", "/migrations/{id}/cancel", Access.SUPERUSER)
async def cancel(call: AdminRequest) -> object:
    await call.moves.migrations.cancel(call["id"])
    return StatusResponse(202, await status(call))


@routes.add("POST", "/migrations/{id}/force", Access.SUPERUSER)
async def force(call: AdminRequest) -> object:
    given = call.body(_Force)
    if (given.cluster is None) == (given.subscription is None):
        raise BadRequest("name either a cluster or a subscription to stop waiting for")
    if given.cluster is not None:
        if incoming := await call.moves.migrations.give_up_source(call["id"], check_name("cluster", given.cluster)):
            given_up = {"id": incoming.id, "scope": incoming.scope or None, "gaveUpSource": incoming.source.name}
            return StatusResponse(202, given_up)
        await call.moves.migrations.force(call["id"], {given.cluster}, set())
    else:
        await call.moves.migrations.force(call["id"], set(), {check_free_name("subscription", given.subscription)})
    return StatusResponse(202, await status(call))


@routes.add("POST", f"{rpc.ROUTE.removeprefix(ADMIN)}/{{name}}", Access.SUPERUSER)
async def cluster_call(call: AdminRequest) -> object:
    _check_not_joined(call)
    answer = await call.moves.migrations.cluster_rpc.answer(call["name"], call.query.get("topic"), call.data)
    return RawResponse(answer, "application/msgpack")


@routes.add("GET", "/clusters/{cluster}/migrate", Access.SUPERUSER)
async def get_cluster_flag(call: AdminRequest) -> _ClusterFlag:
    call.check_own_cluster()
    found = await call.cluster.store.get(path := paths.cluster_migration(call.cluster.settings.cluster_name))
    if not found.value:
        raise NotFound(
            f"Cluster does not exist among those with a migration: none has been set for cluster {call['cluster']!r}"
        )
    return json_records.decode(found.value, _ClusterFlag, path)


@routes.add("POST", "/clusters/{cluster}/migrate", Access.SUPERUSER)
async def set_cluster_flag(call: AdminRequest) -> object:
    call.check_own_cluster()
    flag = _ClusterFlag(call.flag("migrated"), call.body(_Urls, b"{}"))
    await _follow_flag(call, Scope(""), flag.migrated, flag.migrated_cluster_url)
    await call.cluster.store.put(paths.cluster_migration(call.cluster.settings.cluster_name), json_records.encode(flag))
    return StatusResponse(200)


@routes.add("GET", "/namespaces/{tenant}/{namespace}/migration", Access.TENANT_ADMIN)
async def list_migrated_topics(call: AdminRequest) -> object:
    """What the namespace's list of topics no longer shows. Spark jobs follow it."""
    await call.cluster.resources.fresh_namespace(call.namespace)
    topics, redirected_to = await call.cluster.topic_locations.migrated_topics(call.namespace)
    return {"topics": list(map(str, topics)), "migratedTo": redirected_to}


@routes.add("POST", "/namespaces/{tenant}/{namespace}/migration", Access.SUPERUSER)
async def set_namespace_flag(call: AdminRequest) -> None:
    await call.cluster.resources.fresh_namespace(call.namespace)
    found = await call.cluster.store.get(path := paths.cluster_migration(call.cluster.settings.cluster_name))
    if (migrated := call.body(bool)) and not found.value:
        raise PreconditionFailed("no target is set. Run `clusters update-cluster-migration` without --migrated first")
    urls = json_records.decode(found.value, _ClusterFlag, path).migrated_cluster_url if found.value else _Urls()
    await _follow_flag(call, Scope(str(call.namespace)), migrated, urls)


async def _follow_flag(call: AdminRequest, scope: Scope, migrated: bool, urls: _Urls) -> None:
    """Clearing the flag cancels what has yet to move. As in Pulsar, it brings nothing back."""
    _check_not_joined(call)
    drains = [each for each in await all_migrations(call.cluster.store) if each.mode is MigrationMode.DRAIN]
    latest = next((each for each in reversed(drains) if each.scope == scope.text), None)
    if not migrated:
        if latest and latest.phase in CANCELLABLE:
            await call.moves.migrations.cancel(latest.id)
    elif not (urls.service_url_tls or urls.service_url):
        raise BadRequest(
            "a migration needs the target's serviceUrl or serviceUrlTls, through which this cluster creates the "
            "namespaces and topics there"
        )
    elif not latest or latest.phase in _UNDONE or latest.cancelled:
        admin_url = await _admin_url_in_use(call, urls)
        target = RemoteCluster("", "", admin_url, urls.broker_service_url or "", urls.broker_service_url_tls)
        await call.moves.migrations.start(target, MigrationMode.DRAIN, scope)


async def _admin_url_in_use(call: AdminRequest, urls: _Urls) -> str:
    """Operators name both URLs even where the target has no TLS port. Brokers set to use TLS never fall back."""
    secure, plain = (url and check_admin_url(url) for url in (urls.service_url_tls, urls.service_url))
    if not (secure and plain) or call.cluster.settings.client_tls:
        return secure or plain or ""
    for url in split_hosts(secure):
        with suppress(TurnoutError):
            await call.cluster.http.request("GET", f"{url}{ADMIN}/brokers/version", b"", {}, _PROBE_S)
            return secure
    return plain


def _check_not_joined(call: AdminRequest) -> None:
    call.cluster.joining.refuse("take part in a migration", "Pulsar could not read the records that a migration writes")


def _summary(migration: Migration) -> dict[str, Any]:
    return {
        "id": migration.id,
        "phase": migration.phase,
        "mode": migration.mode,
        "scope": migration.scope or None,
        "target": migration.target.name,
        "targetAdminUrl": migration.target.admin_url,
        "startedAt": migration.started_ms,
        "remark": migration.remark,
        "forcedClusters": sorted(migration.forced_clusters),
        "forcedSubscriptions": sorted(migration.forced_subscriptions),
    }


async def _status(call: AdminRequest, migration: Migration) -> dict[str, Any]:
    migrations = call.moves.migrations
    progress, states = await migrations.progress(migration), await migrations.topic_states(migration)
    waits = progress.by_topic()
    listed = islice(sorted(states, key=lambda topic: topic not in waits), MAX_LISTED_TOPICS)
    return _summary(migration) | {
        "waitingFor": progress.waiting_for,
        "topicCount": len(states),
        "movedCount": sum(state == "moved" for state in states.values()),
        "topics": [{"topic": str(name), "state": states[name], "waitingFor": waits.get(name, [])} for name in listed],
        "lateClients": await migrations.late_clients(migration),
    }
