"""A finding is one thing that needs an operator's attention, with its cause and its cure. No I/O."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from enum import StrEnum
from typing import Final

import msgspec
from msgspec.structs import replace

MAX_OF_ONE_KIND: Final = 20
_MAX_REASON_CHARS: Final = 600
_SEE_THE_REST: Final = "They often have one cause. Cure those that are listed, and then look again."
_TOPIC: Final = re.compile(r"persistent://([^/\s]+)/\S+")


class FindingKind(StrEnum):
    """Findings of one severity are listed in this order, which puts causes before their effects."""

    METADATA_UNAVAILABLE = "metadata-unavailable"
    BROKER_UNRESPONSIVE = "broker-unresponsive"
    BROKER_NOT_READY = "broker-not-ready"
    BROKER_DEAD = "broker-dead"
    NO_LEADER = "no-leader"
    DISK_FULL = "disk-full"
    TOO_FEW_BOOKIES = "too-few-bookies"
    STORAGE_UNAVAILABLE = "storage-unavailable"
    LEDGER_GAP = "ledger-gap"
    LEDGER_UNREADABLE = "ledger-unreadable"
    TOPIC_NOT_LOADING = "topic-not-loading"
    WRITES_FAILING = "writes-failing"
    READS_FAILING = "reads-failing"
    MOVE_FAILED = "move-failed"
    MOVE_WAITING = "move-waiting"
    REPAIR_FAILED = "repair-failed"
    BACKLOG_QUOTA = "backlog-quota"
    UNACKED_LIMIT = "unacked-limit"
    REPLICATION_DOWN = "replication-down"
    CONNECTIONS_STUCK = "connections-stuck"
    LOOP_LAG = "loop-lag"
    BACKUP_INCOMPLETE = "backup-incomplete"
    BACKUP_OLD = "backup-old"


class Severity(StrEnum):
    CRITICAL = "critical"
    """Clients are affected now, or data is out of reach."""
    WARNING = "warning"


class ConsoleLink(msgspec.Struct, frozen=True):
    """The thing that a finding is about: a `broker`, `topic`, `move`, `storage`, `cluster` or `backup`."""

    type: str
    name: str


class HealthFinding(msgspec.Struct, frozen=True, rename="camel"):
    """Its kind is plain text, so that a broker can pass on the findings of a peer that runs a later release."""

    severity: Severity
    kind: str
    subject: str
    cause: str
    cure: str
    """It quotes the command, if there is one."""
    command: str | None = None
    loses_data: bool = False
    """Whether the command gives up messages, so that it is a last resort."""
    link: ConsoleLink | None = None
    tenant: str | None = None
    """Whose admins may see it. None if it is for superusers alone."""


Omitted = Mapping[tuple[str, str], int]
"""How many findings were left out, by their kind and tenant."""


def admin_command(*words: object) -> str:
    return shlex.join(["turnout", "admin", *map(str, words)])


def as_sentence(reason: object) -> str:
    """An error's text, cut to a length that can be read, and with a full stop."""
    text = str(reason).strip()
    return f"{text[:_MAX_REASON_CHARS]}..." if len(text) > _MAX_REASON_CHARS else text.removesuffix(".") + "."


def as_own_sentence(reason: object) -> str:
    """As `as_sentence`, for a reason that follows no colon. A name or a URL at its start keeps its case."""
    first, space, rest = as_sentence(reason).partition(" ")
    return f"{first.capitalize() if first.isalpha() and first.islower() else first}{space}{rest}"


def without_foreign_topics(text: str, tenants: Set[str]) -> str:
    """An error that concerns one tenant can name the topic of another, at which a shared job has failed."""
    return _TOPIC.sub(lambda name: name[0] if name[1] in tenants else "another tenant's topic", text)


def listed_for(tenants: Set[str] | None, findings: Iterable[HealthFinding], omitted: Omitted) -> list[HealthFinding]:
    """What an admin of these tenants is shown, most urgent first. None stands for a superuser."""
    if tenants is not None:
        findings = [
            replace(it, cause=without_foreign_topics(it.cause, tenants)) for it in findings if it.tenant in tenants
        ]
    rank = {kind.value: number for number, kind in enumerate(FindingKind)}
    by_kind: dict[tuple[bool, int, str], list[HealthFinding]] = {}
    for each in dict.fromkeys(findings):
        key = (each.severity is not Severity.CRITICAL, rank.get(each.kind, len(rank)), each.kind)
        by_kind.setdefault(key, []).append(each)
    more = Counter[str]()
    for (kind, tenant), count in omitted.items():
        more[kind] += count if tenants is None or tenant in tenants else 0
    listed = []
    for (*_, kind), alike in sorted(by_kind.items()):
        listed += sorted(alike, key=lambda each: each.subject)[:MAX_OF_ONE_KIND]
        if count := more.pop(kind, 0) + len(alike[MAX_OF_ONE_KIND:]):
            cause = f"Only the first findings of the kind {kind} are listed."
            listed.append(HealthFinding(alike[0].severity, kind, f"{count:,} more like these", cause, _SEE_THE_REST))
    return listed
