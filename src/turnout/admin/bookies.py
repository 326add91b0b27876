"""The bookies' racks, in Pulsar's record: groups, each with its bookies, each with its rack."""

from typing import Any, Final

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import Access
from turnout.cluster.ledgers.storage_registry import RACKS
from turnout.errors import NotFound, PreconditionFailed
from turnout.metadata.store import Record
from turnout.model import json_records
from turnout.protocol.names import check_name

routes = Routes(f"{ADMIN}/bookies/racks-info")

_MAX_TEXT_CHARS: Final = 255
_Groups = dict[str, dict[str, dict[str, Any]]]


class _Place(msgspec.Struct, omit_defaults=True):
    rack: str
    hostname: str | None = None


@routes.add("GET", "", Access.SUPERUSER)
async def list_racks(call: AdminRequest) -> object:
    return _decode(await call.cluster.store.get(RACKS))


@routes.add("GET", "/{bookie}", Access.SUPERUSER)
async def get_rack(call: AdminRequest) -> object:
    for group in _decode(await call.cluster.store.get(RACKS)).values():
        if call["bookie"] in group:
            return group[call["bookie"]]
    raise _unknown(call)


@routes.add("POST", "/{bookie}", Access.SUPERUSER)
async def set_rack(call: AdminRequest) -> None:
    bookie, place = check_name("bookie", call["bookie"]), call.body(_Place)
    group = check_name("group", call.query.get("group") or "default")
    if not place.rack.strip("/ ") or max(len(place.rack), len(place.hostname or "")) > _MAX_TEXT_CHARS:
        raise PreconditionFailed(
            f"a rack needs a name. A rack's name and a host name may each have at most {_MAX_TEXT_CHARS} characters"
        )

    def change(record: Record) -> bytes:
        groups = _without(_decode(record), bookie)
        groups.setdefault(group, {})[bookie] = msgspec.to_builtins(place)
        return json_records.encode(groups)

    await call.cluster.store.update(RACKS, change)


@routes.add("DELETE", "/{bookie}", Access.SUPERUSER)
async def delete_rack(call: AdminRequest) -> None:
    def change(record: Record) -> bytes:
        if not any(call["bookie"] in group for group in _decode(record).values()):
            raise _unknown(call)
        return json_records.encode(_without(_decode(record), call["bookie"]))

    await call.cluster.store.update(RACKS, change)


def _decode(record: Record) -> _Groups:
    return json_records.decode(record.value or b"{}", dict, RACKS)


def _without(groups: _Groups, bookie: str) -> _Groups:
    left = {name: {key: place for key, place in group.items() if key != bookie} for name, group in groups.items()}
    return {name: group for name, group in left.items() if group}


def _unknown(call: AdminRequest) -> NotFound:
    return NotFound(f"Bookie rack placement configuration not found: no rack is set for bookie {call['bookie'][:80]!r}")
