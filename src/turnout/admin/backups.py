"""Backups and restores. Operators read the first route, and `turnout pipeline` calls the others."""

from typing import TypeVar

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.cluster.ledgers import deletion_holds
from turnout.errors import BadRequest
from turnout.model import backup_calls as calls
from turnout.model.archives import checked_url
from turnout.model.backups import check_backup_id
from turnout.model.ledger_address import LedgerAddress
from turnout.model.migration_types import Scope
from turnout.protocol.names import TopicName
from turnout.runtime import clock

T = TypeVar("T")
routes = Routes(f"{ADMIN}/backups")


@routes.add("GET", "", Access.SUPERUSER)
async def get_status(call: AdminRequest) -> object:
    """A backup's age counts from its start, since it holds all that had a receipt by then."""
    return {
        "backups": [
            {
                "scope": each.latest.scope,
                "location": each.latest.location,
                "latest": each.latest,
                "lastComplete": each.complete,
                "ageSeconds": each.complete and max(0, clock.time_ms() - each.complete.started_at_ms) // 1000,
            }
            for each in await call.moves.backups.last_backups()
        ],
        "running": [
            {"id": backup, "scope": hold.scope}
            for backup, hold in (await deletion_holds.in_force(call.cluster.store)).items()
        ],
        "restores": await call.moves.restores.status(),
    }


@routes.add("DELETE", "", Access.SUPERUSER)
async def forget(call: AdminRequest) -> None:
    location = checked_url(call.query.get("location", ""))
    await call.moves.backups.forget(Scope.parse(call.query.get("scope")), location)


@routes.add("DELETE", "/restore", Access.SUPERUSER)
async def give_up_restore(call: AdminRequest) -> None:
    await call.moves.restores.give_up(checked_url(call.query.get("location", "")))


@routes.add("PUT", "/holds/{backup}", Access.SUPERUSER)
async def hold(call: AdminRequest) -> None:
    await call.moves.backups.hold(check_backup_id(call["backup"]), _body(call, calls.HoldLedgers))


@routes.add("DELETE", "/holds/{backup}", Access.SUPERUSER)
async def release(call: AdminRequest) -> None:
    await deletion_holds.release(call.cluster.store, check_backup_id(call["backup"]))


@routes.add("POST", "/inventory", Access.SUPERUSER)
async def take_inventory(call: AdminRequest) -> object:
    return await call.moves.backups.inventory(Scope.parse(_body(call, str)))


@routes.add("POST", "/snapshots", Access.SUPERUSER)
async def snapshot(call: AdminRequest) -> object:
    return await call.moves.backups.snapshot([TopicName.parse(name).base for name in _body(call, list[str])])


@routes.add("POST", "/sources", Access.SUPERUSER)
async def seal_sources(call: AdminRequest) -> object:
    return await call.moves.backups.seal(_body(call, list[LedgerAddress]))


@routes.add("POST", "/finished", Access.SUPERUSER)
async def record_backup(call: AdminRequest) -> None:
    backup = _body(call, calls.FinishedBackup)
    check_backup_id(backup.id)
    checked = {"scope": Scope.parse(backup.scope).text, "location": checked_url(backup.location)}
    await call.moves.backups.record(msgspec.structs.replace(backup, **checked))


@routes.add("POST", "/restore/begin", Access.SUPERUSER)
async def begin_restore(call: AdminRequest) -> object:
    return await call.moves.restores.begin(_body(call, calls.BeginRestore))


@routes.add("POST", "/restore/topic", Access.SUPERUSER)
async def restore_topic(call: AdminRequest) -> None:
    await call.moves.restores.restore_topic(_body(call, calls.RestoreTopic))


@routes.add("POST", "/restore/end", Access.SUPERUSER)
async def end_restore(call: AdminRequest) -> None:
    await call.moves.restores.end(_body(call, calls.EndRestore))


def _body(call: AdminRequest, kind: type[T]) -> T:
    """Only Turnout writes these bodies, so they need none of Pulsar's leniency, and may have any number of values."""
    try:
        return msgspec.json.decode(call.data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"invalid request body: {error}") from None
