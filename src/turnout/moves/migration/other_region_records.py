"""The records of other clusters that a scope needs on green. A login for another region never leaves blue."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import RpcMethod
from turnout.cluster.services import ClusterServices
from turnout.errors import Conflict, NotFound, TurnoutError
from turnout.model.effective_clusters import ReplicationClusters
from turnout.model.migration_types import Scope
from turnout.moves.migration.rpc import ClusterRpc, Json, Namespaces, is_unknown_call
from turnout.moves.migration.state import Migration

log = logging.getLogger(__name__)

_PUBLIC: Final = (
    *("serviceUrl", "serviceUrlTls", "brokerServiceUrl", "brokerServiceUrlTls"),
    *("proxyServiceUrl", "proxyProtocol", "listenerName"),
    *("brokerClientTlsEnabled", "tlsAllowInsecureConnection", "brokerClientTrustCertsFilePath"),
)
"""Any other key may hold a secret, as the passwords of Pulsar's key stores do."""
_LOGIN: Final = (
    *("authenticationPlugin", "authenticationParameters"),
    *("brokerClientCertificateFilePath", "brokerClientKeyFilePath"),
)
_UNKNOWN: Final = "the target has no record of that cluster"
_TIMEOUT_S: Final = 30.0

CHECK_LOGINS: Final = RpcMethod("check-logins", list[str], dict[str, str])
"""Answers with why green could not log in to each of these clusters, if it could not."""


def has_login(record: Json) -> bool:
    return any(record.get(key) for key in _LOGIN)


def public_part(record: Json) -> Json:
    return {key: record[key] for key in _PUBLIC if key in record}


async def replicated_to(cluster: ClusterServices, namespaces: Namespaces, scope: Scope | None = None) -> set[str]:
    """The other clusters that these namespaces and their topics replicate to. With a scope, only its topics count."""
    local, found = cluster.settings.cluster_name, set[str]()
    for name, policies in namespaces.items():
        found |= ReplicationClusters.of(local, policies).remotes
        for topic in await cluster.policies.topics_with_own(name):
            if scope is None or topic in scope:
                found |= ReplicationClusters.of(local, policies, await cluster.policies.fresh_of_topic(topic)).remotes
    return found


async def to_send(
    cluster: ClusterServices, scope: Scope, tenants: Mapping[str, Json], namespaces: Namespaces
) -> dict[str, Json]:
    """Those that its topics replicate to, and those that a tenant which moves whole is allowed on.

    A record with a login stays behind altogether: without it, green would seem ready to replicate there.
    """
    names = await replicated_to(cluster, namespaces, scope)
    for tenant, record in tenants.items():
        names.update(record.get("allowedClusters") or () if scope.covers(Scope(tenant)) else ())
    found = await _records(cluster, names - {cluster.settings.cluster_name})
    return {name: public_part(record) for name, record in found.items() if not has_login(record)}


async def take(cluster: ClusterServices, given: Mapping[str, Json]) -> None:
    """A record that is here already stays as it is. An older release sends logins too."""
    for name, record in given.items():
        with suppress(Conflict):
            await cluster.resources.create_cluster(name, public_part(record))
            if has_login(record):
                log.warning("a migration has added cluster %r without its login. Set one with `clusters update`", name)


async def blockers(
    cluster: ClusterServices, cluster_rpc: ClusterRpc, migration: Migration, namespaces: Namespaces
) -> list[str]:
    if migration.shares_configuration:
        return []
    names = await replicated_to(cluster, namespaces, Scope(migration.scope)) - {migration.target.name}
    if not (guarded := [name for name, record in (await _records(cluster, names)).items() if has_login(record)]):
        return []
    try:
        problems = await _ask(cluster, cluster_rpc, migration.target.admin_url, guarded)
    except TurnoutError as error:
        return [f"the target cannot say whether it has a login for {', '.join(map(repr, guarded))}: {error}"]
    return [
        f"replication to {name!r} would stop: its login stays on this cluster, and {problem}. "
        f"Run `clusters {'create' if problem == _UNKNOWN else 'update'} {name}` there, with a login of the target's own"
        for name, problem in problems.items()
    ]


async def missing_logins(broker: Broker, names: list[str]) -> dict[str, str]:
    """Where a record has no login, the brokers' own may do."""
    found, problems = await _records(broker.cluster, set(names)), {}
    for name in names:
        if name not in found:
            problems[name] = _UNKNOWN
        elif not has_login(found[name]):
            try:
                service_url, _, credentials = await broker.remotes.addresses(name)
                await broker.remotes.pool.to_any(service_url, credentials)
            except TurnoutError as error:
                problems[name] = f"the target cannot connect without one: {error}"
    return problems


async def _ask(cluster: ClusterServices, cluster_rpc: ClusterRpc, admin_url: str, names: list[str]) -> dict[str, str]:
    try:
        return await cluster_rpc.ask(admin_url, CHECK_LOGINS, names)
    except TurnoutError as error:
        if not is_unknown_call(error):
            raise
    url = f"{admin_url.partition(',')[0]}/admin/v2/clusters"
    known = msgspec.json.decode(await cluster.http.request("GET", url, b"", {}, _TIMEOUT_S), type=list[str])
    return {name: _UNKNOWN for name in names if name not in known}


async def _records(cluster: ClusterServices, names: set[str]) -> dict[str, Json]:
    found = {}
    for name in sorted(names):
        with suppress(NotFound):
            found[name] = await cluster.resources.cluster(name)
    return found
