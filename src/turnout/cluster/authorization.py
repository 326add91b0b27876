"""Decides whether a caller may do something, by the tenants' and namespaces' records."""

import asyncio
from collections.abc import Callable
from typing import Any, Final, TypeVar

import msgspec

from turnout import errors
from turnout.auth import grants
from turnout.auth.grants import Grants, NamespaceAuthRules
from turnout.auth.principals import Access, Principal, RequiredPermission
from turnout.cluster import paths
from turnout.config.security import SecuritySettings
from turnout.config.setting_field import listed
from turnout.errors import Forbidden, MetadataError, Unauthenticated
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, MetadataStore, Record
from turnout.model import json_records
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime.tasks import for_each

T = TypeVar("T")
_LISTING_S: Final = 4.0


class _Tenant(msgspec.Struct, frozen=True, rename="camel"):
    admin_roles: frozenset[str] | None = None


def _admins(path: str, record: Record) -> frozenset[str]:
    return json_records.decode(record.value or b"{}", _Tenant, path).admin_roles or frozenset()


def _rules(path: str, record: Record) -> NamespaceAuthRules:
    return json_records.decode(record.value or b"{}", NamespaceAuthRules, path)


def _verb(need: RequiredPermission) -> str:
    """As Pulsar tells a client what it may not do."""
    if need.access is Access.CLIENT:
        return "Lookup" if need.topic else "GetTopicsOfNamespace"
    return {Access.PRODUCER: "Produce", Access.CONSUMER: "subscribe"}.get(need.access, "do this")


class Authorizer:
    """Checks a role against superusers, tenant admins and grants: Pulsar's `AuthorizationService`.

    It allows from its caches, and refuses only after reading the store. A refusal does not tell which namespaces and
    topics exist. That a tenant does not is said, as by Pulsar. Through a proxy, both the client's role and the proxy's
    must be allowed.
    """

    def __init__(self, store: MetadataStore, settings: SecuritySettings) -> None:
        self._store = store
        self._settings = settings
        self._superusers = frozenset(listed(settings.superusers))
        self._tenants = RecordCache(store, _admins)
        self._namespaces = RecordCache(store, _rules)
        self.changes = 0
        """Rises whenever something that was allowed may no longer be."""
        self._listeners: list[Callable[[str], None]] = []
        self.listen(self._count_change)

    def use(self, settings: SecuritySettings) -> None:
        before, self._superusers = self._superusers, frozenset(listed(settings.superusers))
        if before - self._superusers:
            for listener in self._listeners:
                listener(paths.DYNAMIC_SETTINGS)

    def listen(self, changed: Callable[[str], None]) -> None:
        self._listeners.append(changed)
        self._tenants.listeners.append(changed)
        self._namespaces.listeners.append(changed)

    def is_superuser(self, caller: Principal) -> bool:
        return not self._settings.authorization or self._superusers.issuperset(caller.roles)

    async def administered_by(self, caller: Principal) -> frozenset[str] | None:
        """The tenants of which the caller is an admin, from the cache. None for a superuser."""
        if self.is_superuser(caller):
            return None
        roles = set(caller.roles) - self._superusers
        try:
            async with asyncio.timeout(_LISTING_S):
                names = await self._store.children(paths.TENANTS)
                admins = await for_each(names, lambda name: self._tenants.get(f"{paths.TENANTS}/{name}"))
        except TimeoutError:
            raise MetadataError(
                "the metadata store does not answer, so the broker cannot find out which tenants you administer"
            ) from None
        return frozenset(name for name, allowed in zip(names, admins, strict=True) if roles <= allowed)

    async def check(self, caller: Principal, need: RequiredPermission) -> None:
        if need.access is Access.BROKER:
            raise Unauthenticated("this route is for the brokers of this cluster")
        if self.is_superuser(caller):
            return
        for role in caller.roles:
            if role not in self._superusers:
                await self._check_role(role, need, "role" if role == caller.role else "the proxy's role")

    async def _check_role(self, role: str, need: RequiredPermission, called: str) -> None:
        # The caches may not have heard yet of a grant that another broker has just confirmed.
        may_be_refused = await self._objection(role, need, fresh=False)
        if may_be_refused and (objection := await self._objection(role, need, fresh=True)):
            asks_as_client = need.tenant and need.access in (Access.CLIENT, Access.PRODUCER, Access.CONSUMER)
            if asks_as_client and (await self._store.get(f"{paths.TENANTS}/{need.tenant}")).version == ABSENT:
                raise errors.no_tenant(str(need.tenant))
            raise Forbidden(
                f"Client is not authorized to {_verb(need)}: {called} {role[:100]!r} is not authorized: {objection}"
            )

    async def rules(self, namespace: NamespaceName) -> NamespaceAuthRules:
        if (record := await self._store.get(path := paths.namespace(namespace))).version == ABSENT:
            raise errors.no_namespace(namespace)
        return _rules(path, record)

    async def change(self, namespace: NamespaceName, edit: Callable[[Grants], object]) -> None:
        def changed(record: Record) -> bytes | None:
            if record.version == ABSENT:
                raise errors.no_namespace(namespace)
            edit(edited := _rules(path, record).grants or Grants())
            if edited == (_rules(path, record).grants or Grants()):
                return None
            stored: dict[str, Any] = json_records.decode(record.value, dict, path).get(grants.KEY) or {}
            return json_records.merge(record.value, {grants.KEY: stored | msgspec.to_builtins(edited)})

        await self._store.update(path := paths.namespace(namespace), changed)
        self.refresh(namespace)

    async def forget_topic(self, topic: TopicName) -> None:
        """So that a later topic of the same name does not inherit its grants."""
        await self.change(topic.namespace, lambda given: given.destination_auth.pop(str(topic), None))

    def refresh(self, name: NamespaceName | str) -> None:
        """After this broker has changed a namespace or tenant, so that it acts on that before it answers."""
        if isinstance(name, str):
            self._tenants.forget(f"{paths.TENANTS}/{name}")
        else:
            self._namespaces.forget(paths.namespace(name))

    async def _objection(self, role: str, need: RequiredPermission, *, fresh: bool) -> str | None:
        async def read(cache: RecordCache[T], decode: Callable[[str, Record], T], path: str) -> T:
            return decode(path, await self._store.get(path)) if fresh else await cache.get(path)

        if need.access is Access.CLIENT and need.tenant is None:
            return None
        if need.access in (Access.SUPERUSER, Access.METRICS) or need.tenant is None:
            return "this is for superusers"
        if role in await read(self._tenants, _admins, f"{paths.TENANTS}/{need.tenant}"):
            return None
        if need.access is Access.TENANT_ADMIN or need.namespace is None:
            return f"this is for the admins of tenant {need.tenant!r}"
        rules = await read(self._namespaces, _rules, paths.namespace(need.namespace))
        return rules.why_denied(role, need, wildcards=self._settings.role_wildcards)

    def _count_change(self, _: str) -> None:
        self.changes += 1
