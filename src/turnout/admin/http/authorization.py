"""Runs before every route: it refuses cross-site requests, finds out who calls, and checks that they may."""

import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import Final

from turnout.admin.http.routing import AdminRequest, HttpRequest
from turnout.admin.subscription_names import with_name_encoded_once
from turnout.auth.authenticator import Authenticator
from turnout.auth.csrf import CrossSiteFilter, is_loopback
from turnout.auth.principals import Access, RequiredPermission, is_bearer_of
from turnout.cluster.services import ClusterServices
from turnout.config.setting_field import listed
from turnout.protocol.names import check_name

_CHALLENGES: Final = {"token": "Bearer", "basic": 'Basic realm="Turnout"'}


class AuthFilter:
    """Does the work of Pulsar's `AuthenticationFilter`, and of the checks in its `PulsarWebResource`.

    A caller that has the brokers' shared secret passes every check. Any other is identified, unless the route is open
    to all, and then needs the permission that the route names.
    """

    def __init__(self, cluster: ClusterServices, authenticator: Authenticator, own_host: str) -> None:
        self._cluster = cluster
        self._authenticator = authenticator
        settings = cluster.settings
        names = [own_host, settings.bind_address, socket.gethostname(), *listed(settings.web_hosts)]
        self._cross_site = CrossSiteFilter(names, on_loopback=is_loopback(settings.bind_address))
        self._open = {Access.ANYONE} if settings.closed_metrics else {Access.ANYONE, Access.METRICS}
        self._challenges = ", ".join(text for method, text in _CHALLENGES.items() if method in authenticator.methods)

    def challenge(self, request: HttpRequest) -> Mapping[str, str]:
        """The headers of a 401. A page with a form of its own gets a scheme for which a browser opens no dialog."""
        is_from_page = "X-Requested-With" in request.headers
        text = self._challenges.replace("Basic", "FormBasic") if is_from_page else self._challenges
        return {"WWW-Authenticate": text} if text else {}

    async def admit(self, request: HttpRequest, call: AdminRequest, *, only_identify: bool = False) -> AdminRequest:
        """Returns the call with its caller, and with the subscription's name that was authorized.

        The call's body has not been read yet, so a stranger cannot make the broker hold one.
        """
        access, authorization = call.route.access, request.headers.get("Authorization", "")
        if self.is_from_broker(request):
            return call  # A broker has settled the name already.
        caller = None
        if access not in self._open:
            originals = _original_principals(request.headers)
            caller = await self._authenticator.identify_request(authorization, request.certificate, originals)
        is_proven = request.secure or bool(caller and (caller.proxy or caller).method != "none")
        self._cross_site.check(request.headers, is_public=access is Access.ANYONE, is_proven=is_proven)
        call = await with_name_encoded_once(call)
        if caller and not only_identify:
            permissions = self._cluster.authorizer
            await permissions.check(
                caller, RequiredPermission(access) if permissions.is_superuser(caller) else _required_permission(call)
            )
        return replace(call, caller=caller)

    def is_from_broker(self, request: HttpRequest) -> bool:
        return is_bearer_of(self._cluster.stores.broker_secret, request.headers.get("Authorization", ""))

    def note_done(self, call: AdminRequest) -> None:
        """Any change to a tenant or namespace may be one to its permissions."""
        if call.route.method != "GET" and "tenant" in call.segments and "topic" not in call.segments:
            self._cluster.authorizer.refresh(call.namespace if "namespace" in call.segments else call["tenant"])


def _original_principals(headers: Mapping[str, str]) -> set[str]:
    """Every value of the header, which may be repeated. Pulsar's proxy writes it in Latin-1."""
    values = (value for name, value in headers.items() if name.lower() == "x-original-principal")
    return {value.encode(errors="surrogateescape").decode("latin-1") for value in values}


def _required_permission(call: AdminRequest) -> RequiredPermission:
    access, named = call.route.access, call.segments
    subscription = call["subscription"] if "subscription" in named else None
    if access is Access.CLIENT and subscription is not None:
        access = Access.CONSUMER
    if "namespace" in named:
        return RequiredPermission.on(access, call.topic if "topic" in named else call.namespace, subscription)
    return RequiredPermission(access, check_name("tenant", call["tenant"]) if "tenant" in named else None)
