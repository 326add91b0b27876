"""The routes that take namespaces over from a live Apache Pulsar, and that prepare a green cluster for one."""

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.protocol.names import TopicName
from turnout.takeover.green import preparation
from turnout.takeover.service import parse_scope

routes = Routes(f"{ADMIN}/takeover")


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt `scope` must not hand everything over."""


class _GiveBack(_Strict):
    scope: str | None = None


class _Start(_GiveBack):
    dry_run: bool = False


class _Expect(_Strict):
    source_admin_url: str
    scope: str | None = None


class _Finish(_Strict):
    force: bool = False


class _Force(_Strict):
    topic: str


@routes.add("POST", "", Access.SUPERUSER)
async def start(call: AdminRequest) -> object:
    given = call.body(_Start, b"{}")
    status = await call.takeover.start(parse_scope(given.scope), dry_run=given.dry_run)
    return StatusResponse(200 if given.dry_run else 202, status)


@routes.add("POST", "/give-back", Access.SUPERUSER)
async def give_back(call: AdminRequest) -> object:
    return StatusResponse(202, await call.takeover.give_back(parse_scope(call.body(_GiveBack, b"{}").scope)))


@routes.add("GET", "", Access.SUPERUSER)
async def get_status(call: AdminRequest) -> object:
    return await call.takeover.status(parse_scope(call.query.get("scope") or None))


@routes.add("POST", "/finish", Access.SUPERUSER)
async def finish(call: AdminRequest) -> object:
    return await call.takeover.finish(force=call.body(_Finish, b"{}").force)


@routes.add("POST", "/force", Access.SUPERUSER)
async def force(call: AdminRequest) -> None:
    await call.takeover.force(TopicName.parse(call.body(_Force).topic))


@routes.add("POST", "/expect", Access.SUPERUSER)
async def expect(call: AdminRequest) -> object:
    given = call.body(_Expect)
    return await preparation.expect(
        call.broker, call.moves.broker_rpc, given.source_admin_url, parse_scope(given.scope)
    )
