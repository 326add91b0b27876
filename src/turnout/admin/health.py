"""What needs attention, and the overviews of brokers, moves, storage and clusters from which the console draws."""

import asyncio
from collections import Counter
from typing import Any, Final

from msgspec.structs import replace

from turnout import __version__
from turnout.admin.bookie_clusters import status_of
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes
from turnout.auth.principals import UNCHECKED, Access
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.health import verdicts
from turnout.health.broker_findings import DIED
from turnout.health.broker_report import BrokerReport, ReplicationLink
from turnout.health.census import Holdings
from turnout.health.findings import as_own_sentence, as_sentence
from turnout.health.inspector import STORE_DEADLINE_S
from turnout.health.records import ClusterRecords
from turnout.health.survey import AskedBroker, Survey
from turnout.runtime import clock

routes = Routes(ADMIN)
_BUNDLES_REST: Final = 20
_FIGURES: Final = (
    *("topics", "producers", "consumers", "connections"),
    *("msgRateIn", "msgRateOut", "bytesRateIn", "bytesRateOut", "loopLagSeconds"),
)


@routes.add("GET", "/health", Access.CLIENT)
async def get_health(call: AdminRequest) -> object:
    findings = await call.health.findings(await call.visible_tenants())
    return {"cluster": call.cluster.settings.cluster_name, "checkedAt": clock.time_ms(), "findings": findings}


@routes.add("POST", "/brokers/{broker}/forget", Access.SUPERUSER)
async def forget_broker(call: AdminRequest) -> None:
    await call.broker.membership.forget_dead(call["broker"])


@routes.add("GET", "/overview/caller", Access.CLIENT)
async def get_caller(call: AdminRequest) -> object:
    tenants = await call.cluster.authorizer.administered_by(call.caller) if call.caller else None
    return {
        "role": (call.caller or UNCHECKED).role or None,
        "superuser": tenants is None,
        "tenants": None if tenants is None else sorted(tenants),
        "cluster": call.cluster.settings.cluster_name,
        "broker": call.broker.membership.ref.id,
        "version": __version__,
        "authentication": call.cluster.settings.authentication,
    }


@routes.add("GET", "/overview/brokers", Access.SUPERUSER)
async def list_brokers(call: AdminRequest) -> object:
    """While the metadata store is away, it lists the brokers that were live when this one last heard."""
    surveyor = call.health.surveyor
    found, bundles = await asyncio.gather(
        surveyor.records(), call.health.bundles.or_last(STORE_DEADLINE_S, rest=_BUNDLES_REST)
    )
    records = found if isinstance(found, ClusterRecords) else None
    rows = [_live_row(each, records, bundles) for each in await surveyor.ask_brokers(records)]
    dead = set(records.dead if records else ()) - {each["id"] for each in rows}
    rows += [_row(name, "dead", DIED, records, bundles) for name in sorted(dead)]
    problem = None if records else f"The metadata store cannot be read: {as_sentence(found)}"
    return {"brokers": rows, "problem": problem}


@routes.add("GET", "/overview/moves", Access.CLIENT)
async def list_moves(call: AdminRequest) -> object:
    tenants = await call.visible_tenants()
    moves = (await call.health.overview()).moves
    return {"moves": [replace(seen, topics=[]) for each in moves if (seen := each.seen_by(tenants))]}


@routes.add("GET", "/overview/moves/{id}", Access.CLIENT)
async def get_move(call: AdminRequest) -> object:
    return await call.health.move(call["id"], await call.visible_tenants())


@routes.add("GET", "/overview/storage", Access.SUPERUSER)
async def list_storage(call: AdminRequest) -> object:
    await _recount_if_asked(call)
    records = await call.health.records()
    survey = await call.health.surveyor.survey(records, with_census=True)
    return {
        "storage": [_storage_row(each, survey, records) for each in records.storages],
        "backups": [
            {
                "scope": each.latest.scope or None,
                "location": each.latest.location,
                "lastCompleteAt": each.complete and each.complete.started_at_ms,
                "ageSeconds": each.complete and max(0, survey.now_ms - each.complete.started_at_ms) // 1000,
                "latestId": each.latest.id,
                "topics": each.latest.topics,
                "missingTopics": each.latest.missing_topics,
                "bytes": each.latest.size_bytes,
            }
            for each in records.backups
        ],
        "runningBackups": [{"id": name, "scope": scope or None} for name, scope in records.running_backups.items()],
        "countedAt": survey.census and survey.census.counted_at_ms,
    }


@routes.add("GET", "/overview/clusters", Access.SUPERUSER)
async def list_clusters(call: AdminRequest) -> object:
    await _recount_if_asked(call)
    records = await call.health.records()
    (survey, records, moves), links = await asyncio.gather(
        call.health.overview(with_census=True), call.health.surveyor.replication_links(records)
    )
    here, migrations = call.cluster.settings.cluster_name, [each for each in moves if each.kind == "migration"]

    def row(name: str) -> dict[str, Any]:
        link = links.get(name, ReplicationLink())
        sent = [each for each in migrations if each.direction == "outgoing" and each.target == name]
        received = [each for each in migrations if each.direction == "incoming" and each.source == name]
        relations = {"replication": name in links, "migration-source": received, "migration-target": sent}
        return {
            "name": name,
            "local": False,
            "relations": [relation for relation, applies in relations.items() if applies],
            "adminUrl": next((each.peer_admin_url for each in (*sent, *received)), records.cluster_urls.get(name)),
            "replication": links.get(name),
            "turnOff": verdicts.of_other_cluster(name, link.connected + link.disconnected, survey, moves),
        }

    own = {
        "name": here,
        "local": True,
        "relations": [],
        "adminUrl": records.cluster_urls.get(here),
        "replication": None,
    }
    peers = {each.source if each.direction == "incoming" else each.target for each in migrations}
    others = sorted(filter(None, ({*records.cluster_urls, *links} - {here}) | peers))
    return {"clusters": [own | {"turnOff": verdicts.of_this_cluster(survey, records, moves)}, *map(row, others)]}


async def _recount_if_asked(call: AdminRequest) -> None:
    if call.flag("fresh"):
        await call.health.records()  # It fails at once where the count would only wait.
        await call.health.surveyor.recount()


def _live_row(asked: AskedBroker, records: ClusterRecords | None, bundles: Counter[str] | None) -> dict[str, Any]:
    info, report = asked.info, asked.report
    reason: str | None
    if asked.fault:
        state, reason = "unresponsive", as_own_sentence(asked.fault)
    elif info.leaving:
        state, reason = "leaving", "It is handing its bundles over, and will then stop."
    elif report and report.not_ready_reason:
        state, reason = "not-ready", f"It serves no topics: {as_sentence(report.not_ready_reason)}"
    elif info.drained:
        state, reason = "drained", "It takes no bundles until it is undrained."
    else:
        state, reason = "serving", None if report else "It runs an earlier release, which gives no figures."
    urls = {"webUrl": info.web_url, "serviceUrl": info.service_url}
    return _row(info.ref.id, state, reason, records, bundles) | urls | (_figures(report) if report else {})


def _row(
    name: str, state: str, reason: str | None, records: ClusterRecords | None, bundles: Counter[str] | None
) -> dict[str, Any]:
    start = records.starts.get(name) if records else None
    return {
        "id": name,
        "state": state,
        "reason": reason,
        "leader": bool(records and records.leader == name),
        "version": None,
        "webUrl": start and start.web_url,
        "serviceUrl": start and start.service_url,
        "startedAt": start and start.started_at_ms,
        "bundles": None if bundles is None else bundles[name],
        **dict.fromkeys(_FIGURES),
    }


def _figures(report: BrokerReport) -> dict[str, Any]:
    it = report.totals
    counts = (it.topics, it.producers, it.consumers, report.connections)
    rates = (it.msg_rate_in, it.msg_rate_out, it.bytes_rate_in, it.bytes_rate_out)
    return dict(zip(_FIGURES, (*counts, *rates, report.longest_lag_s), strict=True)) | {"version": report.version}


def _storage_row(storage: StorageCluster, survey: Survey, records: ClusterRecords) -> dict[str, Any]:
    held, fault = verdicts.holdings_of(storage.name, survey), survey.fault_of(storage.name)
    it = held or Holdings()
    amounts = {
        "ledgers": it.ledgers,
        "bytes": it.bytes,
        "openLedgers": it.open_ledgers,
        "retiredLedgers": it.retired_ledgers,
        "retiredBytes": it.retired_bytes,
        "lentLedgers": it.lent_ledgers,
        "lentBytes": it.lent_bytes,
    }
    return {
        "name": storage.name,
        "status": status_of(storage, records.active.active),
        "uri": storage.metadata_service_uri,
        "reachable": not fault if survey.checks_of(storage.name) else None,
        "problem": fault and f"It cannot be used: {as_sentence(fault)}",
        **(amounts if held else dict.fromkeys(amounts)),
        "turnOff": verdicts.of_storage(storage, survey, records),
    }
