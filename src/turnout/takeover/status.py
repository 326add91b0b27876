"""What `takeover status` shows, and the namespaces that a scope covers."""

from contextlib import suppress
from typing import Literal

import msgspec

from turnout.cluster.resources import Resources
from turnout.errors import NotFound
from turnout.model.migration_types import Scope
from turnout.protocol.names import InvalidName, NamespaceName
from turnout.takeover.join_record import SYSTEM_NAMESPACE


class NamespaceStatus(msgspec.Struct, frozen=True, rename="camel"):
    served_by: Literal["pulsar", "moving", "turnout"]
    blockers: list[str]
    bundles: int
    bundles_on_turnout: int
    wished_for_turnout: bool
    waiting_for: str | None = None
    """Why its last handover failed."""


class TakeoverStatus(msgspec.Struct, frozen=True, rename="camel"):
    joined: bool
    pulsar_brokers: list[str]
    namespaces: dict[str, NamespaceStatus]


async def namespaces_in(resources: Resources, scope: Scope | None = None) -> list[NamespaceName]:
    """Raises `NotFound` if the scope names a tenant or a namespace that does not exist."""
    if scope and "/" in scope.text:
        await resources.fresh_namespace(name := NamespaceName.parse(scope.text))
        found = [name]
    elif scope and scope.text:
        found = await resources.namespaces(scope.text)
    else:
        found = []
        for tenant in await resources.tenants():
            with suppress(NotFound, InvalidName):
                found += await resources.namespaces(tenant)
    return [name for name in found if name != SYSTEM_NAMESPACE]
