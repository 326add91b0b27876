"""A topic's records in the metadata store, as Pulsar's `internal-info` shows them. It loads no topic."""

import asyncio
from datetime import UTC, datetime
from typing import Any, Final

from turnout import errors
from turnout.admin.http.fan_out import by_name, partitions_of
from turnout.admin.http.routing import TOPIC, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.cluster import paths
from turnout.metadata.store import ABSENT
from turnout.model import protobuf_records
from turnout.model.ledger_address import LedgerCopies
from turnout.protocol.names import TopicName, decode_segment
from turnout.protocol.pb import stored_pb2 as stored
from turnout.runtime.tasks import for_each, time_sliced

routes = Routes(TOPIC)

Json = dict[str, Any]
_SHOWN_RANGES: Final = 1000


@routes.add("GET", "/internal-info", Access.CLIENT)
async def get(call: AdminRequest) -> object:
    if not (partitions := await partitions_of(call)):
        return await _log(call, call.topic)
    logs = await for_each(partitions, lambda partition: _log(call, partition), at_once=4)
    return {"version": 0, "partitions": await by_name(dict(zip(partitions, logs, strict=True)))}


async def _log(call: AdminRequest, topic: TopicName) -> Json:
    store, path = call.cluster.store, paths.log(topic)
    if (found := await store.get(path)).version == ABSENT:
        await call.cluster.topic_locations.guard_creation(topic)  # Says where it went, if it did.
        raise errors.no_topic(topic)
    content, cursors = protobuf_records.parse(stored.LedgerList, found.value, path), {}
    for name in await store.children(path):
        if (cursor := await store.get(f"{path}/{name}")).value:
            record = protobuf_records.parse(stored.CursorRecord, cursor.value, f"{path}/{name}")
            cursors[decode_segment(name)] = _cursor(record, cursor.version)
        await asyncio.sleep(0)
    properties = {item.key: item.value for item in content.properties}
    return _present(
        version=found.version,
        creationDate=_date(await call.cluster.catalog.created_ms(topic, properties)),
        ledgers=[_ledger(each) async for each in time_sliced(content.ledgers)],
        terminatedPosition=_position(content.terminated_at) if content.HasField("terminated_at") else None,
        cursors=cursors,
        properties={key: value for key, value in properties.items() if not key.startswith("turnout.")} or None,
    )


def _ledger(ledger: stored.LedgerList.Ledger) -> Json:
    sizes = {"entries": ledger.entries, "size": ledger.size} if ledger.HasField("entries") else {}
    is_offloaded = ledger.HasField("offload") or LedgerCopies.read(ledger.id, ledger.properties, "").offloaded_at_ms > 0
    return {"ledgerId": ledger.id, **sizes, "timestamp": ledger.sealed_at_ms, "isOffloaded": is_offloaded}


def _cursor(record: stored.CursorRecord, version: int) -> Json:
    mark = {"ledgerId": record.mark_ledger, "entryId": record.mark_entry}
    ranges = [{"from": _position(each.after), "to": _position(each.through)} for each in record.ranges[:_SHOWN_RANGES]]
    return _present(
        version=version,
        cursorsLedgerId=record.ledger,
        markDelete=mark if record.HasField("mark_ledger") else None,
        individualDeletedMessages=ranges or None,
        properties={number.key: number.value for number in record.numbers} or None,
    )


def _position(position: stored.Position) -> Json:
    return {"ledgerId": position.ledger, "entryId": position.entry}


def _date(time_ms: int) -> str | None:
    moment = datetime.fromtimestamp(time_ms / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if time_ms else None


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
