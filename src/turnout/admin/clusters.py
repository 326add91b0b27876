"""The clusters that this one knows."""

from typing import Any, Final
from urllib.parse import urlsplit

import msgspec

from turnout.admin.routing import ADMIN, Call, Routes, Status
from turnout.auth.access import Access
from turnout.client.credentials import CLUSTER_KEYS
from turnout.model.errors import BadRequest, BadSettings, PreconditionFailed

routes = Routes(ADMIN)

_URL_SCHEMES: Final = {
    "serviceUrl": "http",
    "serviceUrlTls": "https",
    "brokerServiceUrl": "pulsar",
    "brokerServiceUrlTls": "pulsar+ssl",
}


class _Peers(msgspec.Struct, rename="camel"):
    peer_cluster_names: list[str] | None = None


@routes.add("GET", "/clusters", Access.CLIENT)
async def list_clusters(call: Call) -> object:
    return await call.cluster.directory.clusters()


@routes.add("GET", "/clusters/{cluster}", Access.SUPERUSER)
async def get_cluster(call: Call) -> object:
    return await call.cluster.directory.cluster(call["cluster"])


@routes.add("PUT", "/clusters/{cluster}", Access.SUPERUSER)
async def create_cluster(call: Call) -> object:
    await call.cluster.directory.create_cluster(call["cluster"], _cluster_data(call))
    return Status(200)


@routes.add("POST", "/clusters/{cluster}", Access.SUPERUSER)
async def update_cluster(call: Call) -> object:
    changes = dict.fromkeys((*_URL_SCHEMES, *CLUSTER_KEYS)) | _cluster_data(call)
    await call.cluster.directory.update_cluster(call["cluster"], changes)
    return Status(200)


@routes.add("DELETE", "/clusters/{cluster}", Access.SUPERUSER)
async def delete_cluster(call: Call) -> None:
    await call.cluster.directory.delete_cluster(call["cluster"])


def _cluster_data(call: Call) -> dict[str, Any]:
    data = call.body(dict[str, Any], b"{}")
    for key, scheme in _URL_SCHEMES.items():
        if (url := data.get(key)) not in (None, "") and not _is_url(url, scheme):
            raise BadRequest(f"invalid {key}: write it as {scheme}://host:port")
    if call["cluster"] in (call.body(_Peers, b"{}").peer_cluster_names or ()):
        raise PreconditionFailed(f"cluster {call['cluster']!r} cannot be its own peer")
    try:
        call.cluster.credentials.toward(data)
    except BadSettings as error:
        raise BadRequest(str(error)) from None
    if data.get("brokerClientTlsEnabledWithKeyStore"):
        raise BadRequest("Turnout reads no Java key store. Give brokerClientTrustCertsFilePath, as PEM")
    return data


def _is_url(url: object, scheme: str) -> bool:
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() and " " not in url else None
    except ValueError:
        return False
    return bool(parts and parts.scheme == scheme and parts.netloc)
