"""What needs attention among the brokers and in the metadata store. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Final

from turnout.health.broker_report import BrokerReport
from turnout.health.findings import (
    ConsoleLink,
    FindingKind,
    HealthFinding,
    Severity,
    admin_command,
    as_own_sentence,
    as_sentence,
)
from turnout.health.survey import AskedBroker, Survey
from turnout.plurals import counted

_OVERLOADED_S: Final = 3.0
"""Of ten seconds."""
_MAX_NAMED: Final = 5
DIED: Final = "It has left the cluster without a clean stop. It has crashed, or was killed, frozen or cut off."


def of_brokers(survey: Survey) -> Iterator[HealthFinding]:
    yield from _of_metadata(survey)
    for each in survey.brokers:
        yield from _of_broker(each, survey)
    if not (records := survey.records):
        return
    for name in records.dead:
        if name != survey.asked_by:  # That one says for itself why it is not ready.
            command = admin_command("brokers", "forget", name)
            cure = f"Read the end of its log, and start it again. If it is not coming back, run `{command}`."
            cause = f"{DIED} The other brokers take over its topics."
            yield _about(name, Severity.WARNING, FindingKind.BROKER_DEAD, cause, cure, command)
    if not records.leader:
        cause = "No broker is the leader, so moves, offloads and the deletion of old ledgers stand still."
        cure = (
            "Any broker that can write to the metadata store takes the lead by itself. "
            "Cure the other findings first. If this one stays, restart a broker."
        )
        yield HealthFinding(Severity.CRITICAL, FindingKind.NO_LEADER, "the cluster's leader", cause, cure)


def some_of(names: Sequence[str]) -> str:
    """As in "broker a" or "brokers a, b and 7 more"."""
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"{'broker' if len(names) == 1 else 'brokers'} {', '.join(names[:_MAX_NAMED])}{more}"


def _of_metadata(survey: Survey) -> Iterator[HealthFinding]:
    faults = {name: report.metadata_fault for name, report in survey.reports if report.metadata_fault}
    if survey.metadata_fault:
        faults[survey.asked_by] = survey.metadata_fault
    if faults:
        names = sorted(faults)
        cause = f"It cannot be used from {some_of(names)}: {as_sentence(survey.metadata_fault or faults[names[0]])}"
        if survey.metadata_fault:
            cause += " Moves, backups and brokers that have died cannot be checked until it is back."
        cure = (
            "With ZooKeeper, bring a majority of its servers back, and check the network to them. With SQLite, check "
            "its disk, and resume or end any frozen broker, which can hold its lock. Brokers then go on by themselves."
        )
        yield HealthFinding(Severity.CRITICAL, FindingKind.METADATA_UNAVAILABLE, "the metadata store", cause, cure)


def _of_broker(asked: AskedBroker, survey: Survey) -> Iterator[HealthFinding]:
    name = asked.info.ref.id
    if asked.fault:
        cause = f"{as_own_sentence(asked.fault)} It is still registered, so the clients of its topics wait for it."
        cure = (
            "If its process is frozen, resume it or kill it. If it runs, check the network to it. "
            "Once its session with the metadata store has ended, the other brokers take over its topics."
        )
        yield _about(name, Severity.CRITICAL, FindingKind.BROKER_UNRESPONSIVE, cause, cure)
    if not (report := asked.report):
        return
    if report.not_ready_reason and not asked.info.leaving:
        cause = f"It serves no topics: {as_sentence(report.not_ready_reason)}"
        cure = "It joins again as soon as it can write to the metadata store. If it does not, its log says why."
        yield _about(name, Severity.CRITICAL, FindingKind.BROKER_NOT_READY, cause, cure)
    if report.stuck_count:
        yield _stuck_connections(name, report)
    if report.stalled_s >= _OVERLOADED_S:
        cause = (
            f"Its event loop was stalled for {min(10, report.stalled_s):.0f} of the last 10 seconds, and for "
            f"{report.longest_lag_s:.1f} s at once. Each stall delays all of its clients."
        )
        cure, command = "Its log says where it stalled. Give it a CPU core of its own, or add a broker.", None
        if any(each.info.takes_bundles and each.report and each is not asked for each in survey.brokers):
            command = admin_command("brokers", "drain", name)
            cure += f" To move its topics to the other brokers now, run `{command}`."
        yield _about(name, Severity.WARNING, FindingKind.LOOP_LAG, cause, cure, command)


def _stuck_connections(name: str, report: BrokerReport) -> HealthFinding:
    examples = "; ".join(f"{address}, because {reason}" for address, reason in report.stuck_connections)
    cause = f"It has not read from {counted(report.stuck_count, 'connection')} for 10 seconds or more: {examples}."
    cure = (
        "If sends wait for storage, mend that storage. If a client does not read what it is sent, restart that client. "
        "If the publish buffer is full, raise maxMessagePublishBufferSizeInMB."
    )
    return _about(name, Severity.WARNING, FindingKind.CONNECTIONS_STUCK, cause, cure)


def _about(
    name: str, severity: Severity, kind: FindingKind, cause: str, cure: str, command: str | None = None
) -> HealthFinding:
    return HealthFinding(severity, kind, f"broker {name}", cause, cure, command, link=ConsoleLink("broker", name))
