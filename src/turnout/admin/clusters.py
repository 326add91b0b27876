"""The routes that keep the records of clusters, and their failure domains."""

from typing import Any, Final
from urllib.parse import urlsplit

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.client.credentials import CLUSTER_KEYS
from turnout.cluster.failure_domains import FailureDomain, FailureDomains
from turnout.errors import BadRequest, BadSettings, PreconditionFailed

routes = Routes(ADMIN)

_URLS: Final = {
    "serviceUrl": ("http", "service url"),
    "serviceUrlTls": ("https", "service tls url"),
    "brokerServiceUrl": ("pulsar", "broker service url"),
    "brokerServiceUrlTls": ("pulsar+ssl", "broker service tls url"),
}
"""Each with its scheme, and what Pulsar's errors call it."""
_PROXY_KEYS: Final = ("proxyServiceUrl", "proxyProtocol")
_PLUGIN_KEYS: Final = ("brokerClientSslFactoryPlugin", "brokerClientSslFactoryPluginParams")
_PULSARS_OWN_PLUGIN: Final = "org.apache.pulsar.common.util.DefaultPulsarSslFactory"


class _Typed(msgspec.Struct, rename="camel", omit_defaults=True):
    """The fields that are not strings. The others are stored as they came."""

    peer_cluster_names: list[str] | None = None
    broker_client_tls_enabled: bool | None = None
    broker_client_tls_enabled_with_key_store: bool | None = None
    tls_allow_insecure_connection: bool | None = None


@routes.add("GET", "/clusters", Access.CLIENT)
async def list_clusters(call: AdminRequest) -> object:
    return await call.cluster.resources.clusters()


@routes.add("GET", "/clusters/{cluster}", Access.SUPERUSER)
async def get_cluster(call: AdminRequest) -> object:
    return await call.cluster.resources.cluster(call["cluster"])


@routes.add("PUT", "/clusters/{cluster}", Access.SUPERUSER)
async def create_cluster(call: AdminRequest) -> object:
    await call.cluster.resources.create_cluster(call["cluster"], _cluster_data(call))
    return StatusResponse(200)


@routes.add("POST", "/clusters/{cluster}", Access.SUPERUSER)
async def update_cluster(call: AdminRequest) -> object:
    changes = dict.fromkeys((*_URLS, *CLUSTER_KEYS, *_PROXY_KEYS, *_PLUGIN_KEYS)) | _cluster_data(call)
    await call.cluster.resources.update_cluster(call["cluster"], changes)
    return StatusResponse(200)


@routes.add("DELETE", "/clusters/{cluster}", Access.SUPERUSER)
async def delete_cluster(call: AdminRequest) -> None:
    await call.cluster.resources.delete_cluster(call["cluster"])


@routes.add("GET", "/clusters/{cluster}/failureDomains", Access.SUPERUSER)
async def list_failure_domains(call: AdminRequest) -> object:
    return await _failure_domains(call).all()


@routes.add("GET", "/clusters/{cluster}/failureDomains/{domain}", Access.SUPERUSER)
async def get_failure_domain(call: AdminRequest) -> object:
    return await _failure_domains(call).get(call["domain"])


@routes.add("POST", "/clusters/{cluster}/failureDomains/{domain}", Access.SUPERUSER)
async def set_failure_domain(call: AdminRequest) -> None:
    await _failure_domains(call).set(call["domain"], call.body(FailureDomain, b"{}"))


@routes.add("DELETE", "/clusters/{cluster}/failureDomains/{domain}", Access.SUPERUSER)
async def delete_failure_domain(call: AdminRequest) -> object:
    await _failure_domains(call).delete(call["domain"])
    return StatusResponse(200)


def _failure_domains(call: AdminRequest) -> FailureDomains:
    return FailureDomains(call.cluster.stores.configuration, call["cluster"])


def _cluster_data(call: AdminRequest) -> dict[str, Any]:
    typed = call.body(_Typed, b"{}")
    data: dict[str, Any] = call.body(dict[str, Any], b"{}") | msgspec.to_builtins(typed)
    for key, (scheme, name) in _URLS.items():
        if (url := data.get(key)) not in (None, "") and not _is_url(url, scheme):
            raise BadRequest(f"Illegal {name}: invalid {key}: write it as {scheme}://host:port")
    if call["cluster"] in (typed.peer_cluster_names or ()):
        raise PreconditionFailed(f"cluster {call['cluster']!r} cannot be its own peer")
    try:
        call.cluster.credentials.toward(data)
    except BadSettings as error:
        raise BadRequest(str(error)) from None
    if typed.broker_client_tls_enabled_with_key_store:
        raise BadRequest("Turnout reads no Java key store. Give brokerClientTrustCertsFilePath, as PEM")
    if data.get(_PLUGIN_KEYS[0]) not in (None, "", _PULSARS_OWN_PLUGIN):
        raise BadRequest(f"Turnout runs no Java plugin. Leave {_PLUGIN_KEYS[0]} out")
    if data.get("proxyServiceUrl") and call["cluster"] != call.cluster.settings.cluster_name:
        raise BadRequest("Turnout reaches no cluster through an SNI proxy. Leave proxyServiceUrl out")
    return data


def _is_url(url: object, scheme: str) -> bool:
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() and " " not in url else None
    except ValueError:
        return False
    return bool(parts and parts.scheme == scheme and parts.netloc)
