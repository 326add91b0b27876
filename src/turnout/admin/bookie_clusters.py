"""Storage clusters, and the switch between them (PIP-477)."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.broker.ledger_references import all_references
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.errors import BadRequest
from turnout.model.archives import ArchiveKind
from turnout.moves.switch.repair import failed_reads
from turnout.moves.switch.status import read_outage, read_progress
from turnout.protocol.names import TopicName

routes = Routes(f"{ADMIN}/bookie-clusters")
_ONE_STORAGE = "Pulsar can read only the bookies that it was started with"


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt `dryRun` must not delete anything."""


class _Registration(_Strict):
    metadata_service_uri: str
    status: Literal["STANDBY", "DEPRECATED", "ARCHIVE"] = "STANDBY"
    name: str | None = None


class _HandOver(_Strict):
    metadata_service_uri: str | None = None


class _Switch(_Strict):
    target: str
    advance_ids: bool = False
    remap_ids: bool = False
    force: bool = False


class _Evacuation(_Strict):
    source: str
    max_bytes_per_second: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None


class _Skip(_Strict):
    topic: str
    ledger_id: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Cleanup(_Strict):
    dry_run: bool = False
    force: bool = False


@routes.add("GET", "", Access.SUPERUSER)
async def list_clusters(call: AdminRequest) -> object:
    return await _described(call, await call.cluster.storage.clusters())


@routes.add("GET", "/{name}", Access.SUPERUSER)
async def get(call: AdminRequest) -> object:
    cluster = await call.cluster.storage.get(call["name"])
    if "usage" in call.query and not call.flag("usage"):  # Counting reads the record of every topic.
        return _named(cluster)
    return (await _described(call, [cluster]))[0]


@routes.add("POST", "/{name}", Access.SUPERUSER)
async def register(call: AdminRequest) -> None:
    given = call.body(_Registration)
    if given.name not in (None, call["name"]):
        raise BadRequest(f"the body names {given.name!r}, but the path {call['name']!r}")
    if given.status == "ARCHIVE":
        await call.moves.offloads.register_archive(call["name"], given.metadata_service_uri)
    else:
        await call.cluster.storage.register(call["name"], given.metadata_service_uri, given.status == "DEPRECATED")


@routes.add("DELETE", "/{name}", Access.SUPERUSER)
async def unregister(call: AdminRequest) -> None:
    await call.moves.switch.unregister(call["name"])


@routes.add("POST", "/{name}/hand-over", Access.SUPERUSER)
async def hand_over(call: AdminRequest) -> None:
    await call.cluster.storage_ownership.hand_over(call["name"], call.body(_HandOver, b"{}").metadata_service_uri)


@routes.add("GET", "/precheck/{name}", Access.SUPERUSER)
async def precheck(call: AdminRequest) -> object:
    problems, ids = await call.moves.switch.activation.precheck(call["name"])
    if ids and ids.problem and not call.cluster.settings.skip_id_precheck:
        problems.append(ids.problem)
    return {
        "name": call["name"],
        "ok": not problems,
        "problems": problems,
        "nextLedgerId": ids and ids.next_on_target,
        "requiredLedgerId": ids and ids.above_all_shown,
    }


@routes.add("POST", "/switch", Access.SUPERUSER)
async def switch(call: AdminRequest) -> object:
    call.cluster.joining.refuse("switch the storage", _ONE_STORAGE)
    given = call.body(_Switch)
    if given.advance_ids and given.remap_ids:
        raise BadRequest(
            "give --advance-ids or --remap-ids, not both: the first raises the target's ledger ids, and the second "
            "leaves them alone"
        )
    activation = call.moves.switch.activation
    if given.force:
        await activation.force(given.target, advance_ids=given.advance_ids)
    else:
        await activation.switch(given.target, advance_ids=given.advance_ids, remap_ids=given.remap_ids)
    return StatusResponse(202, await _status(call))


@routes.add("POST", "/evacuate", Access.SUPERUSER)
async def evacuate(call: AdminRequest) -> object:
    call.cluster.joining.refuse("evacuate storage", _ONE_STORAGE)
    given = call.body(_Evacuation)
    await call.moves.switch.evacuate(given.source, given.max_bytes_per_second or None)
    return StatusResponse(202, await _status(call))


@routes.add("POST", "/rollback", Access.SUPERUSER)
async def rollback(call: AdminRequest) -> object:
    await call.moves.switch.activation.roll_back()
    return StatusResponse(202, await _status(call))


@routes.add("POST", "/retry", Access.SUPERUSER)
async def retry(call: AdminRequest) -> object:
    await call.moves.switch.retry()
    return StatusResponse(202, await _status(call))


@routes.add("POST", "/cancel", Access.SUPERUSER)
async def cancel(call: AdminRequest) -> object:
    await call.moves.switch.cancel()
    return StatusResponse(202, await _status(call))


@routes.add("POST", "/skip", Access.SUPERUSER)
async def skip(call: AdminRequest) -> None:
    given = call.body(_Skip)
    await call.moves.switch.skip(TopicName.parse(given.topic), given.ledger_id)


@routes.add("GET", "/cleanup-targets", Access.SUPERUSER)
async def cleanup_targets(call: AdminRequest) -> object:
    return [
        {
            "topic": each.topic,
            "kind": each.kind,
            "ledgerId": each.ledger_id,
            "bookieCluster": copy.cluster,
            "storedLedgerId": copy.stored_id,
            "bytes": each.size_bytes,
        }
        for each in await all_references(call.broker)
        for copy in each.copies.retired
    ]


@routes.add("POST", "/cleanup", Access.SUPERUSER)
async def cleanup(call: AdminRequest) -> object:
    given, targets = call.body(_Cleanup, b"{}"), await cleanup_targets(call)
    if not given.dry_run:
        await call.moves.switch.clean_up(force=given.force)
    return await _status(call) | {"dryRun": given.dry_run, "targets": targets}


@routes.add("GET", "/status", Access.SUPERUSER)
async def get_status(call: AdminRequest) -> object:
    return await _status(call)


async def _status(call: AdminRequest) -> dict[str, Any]:
    record = (await call.moves.switch.driver.read()).value
    storage, store = (await call.cluster.storage.epoch()).value, call.cluster.store
    progress, outage = await read_progress(store, record.run), await read_outage(store)
    window_end = record.window_ends_ms and datetime.fromtimestamp(record.window_ends_ms // 1000, UTC)
    return {
        "activeCluster": storage.active,
        "epoch": storage.epoch,
        "phase": record.phase,
        "operation": record.activity,
        "cancelled": record.cancelled,
        "source": record.source,
        "target": record.target,
        "failedLedgers": record.failed,
        "failedLedgerCount": record.failed_count,
        "unreachableClusters": outage.clusters,
        "unreadableLedgers": outage.ledgers,
        "failedReads": [
            {"topic": it.topic, "bookieCluster": copy.cluster, "storedLedgerId": copy.stored_id, "reason": it.reason}
            for copy, (it, _) in (await failed_reads(store)).items()
        ],
        "progress": {
            "ledgersDone": progress.ledgers_done,
            "ledgersTotal": progress.ledgers_total,
            "bytesDone": progress.bytes_done,
            "bytesTotal": progress.bytes_total,
        },
        "waitingFor": progress.waiting_for,
        "windowEndsAt": window_end,
        "offload": await call.moves.offloads.status(),
    }


def _named(cluster: StorageCluster) -> dict[str, Any]:
    return {"name": cluster.name, "metadataServiceUri": cluster.metadata_service_uri, "id": cluster.identity}


def status_of(cluster: StorageCluster, active: str) -> str:
    if cluster.kind is ArchiveKind.BACKUPS:
        return "BACKUP"
    if cluster.name == active:
        return "ACTIVE"
    return "DEPRECATED" if cluster.deprecated else "ARCHIVE" if cluster.kind else "STANDBY"


async def _described(call: AdminRequest, clusters: list[StorageCluster]) -> list[dict[str, Any]]:
    active, usage = await call.cluster.storage.active(), await call.moves.switch.usage.now()
    folder, _ = await call.cluster.storage.data_folder()

    def describe(cluster: StorageCluster) -> dict[str, Any]:
        held = usage[cluster.name]
        return {
            **_named(cluster),
            "status": status_of(cluster, active),
            "ledgers": held.ledgers,
            "bytes": held.bytes,
            "retiredLedgers": held.retired_ledgers,
            "retiredBytes": held.retired_bytes,
            "withheld": folder.refusal(cluster.name, cluster.metadata_service_uri, cluster.identity),
        }

    return list(map(describe, clusters))
