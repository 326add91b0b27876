"""A move as an operator sees it. It is also sent between clusters, so a new field needs a default. No I/O."""

from collections.abc import Mapping, Set
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from turnout.health.findings import ConsoleLink, FindingKind, HealthFinding, Severity, without_foreign_topics
from turnout.model.migration_types import Scope


class MoveState(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class MoveProgress(msgspec.Struct, frozen=True):
    done: int
    total: int
    unit: str


class MoveStep(msgspec.Struct, frozen=True):
    name: str
    title: str
    state: str
    """A `MoveState`, or else `pending` or `skipped`."""
    progress: MoveProgress | None = None


class TopicInMove(msgspec.Struct, frozen=True, rename="camel"):
    topic: str
    state: str
    waiting_for: list[str]


class Obstacle(NamedTuple):
    """Why a move needs an operator."""

    reason: str
    cure: str
    command: str | None = None
    state: MoveState = MoveState.WAITING
    loses_data: bool = False


class MoveStatus(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One move, as the overview's routes give it. It `needs_attention` exactly when health has a finding for it."""

    id: str
    kind: str
    title: str
    state: MoveState
    phase: str
    summary: str
    has_ended: bool = False
    """Whether nothing more will happen to it unasked. One that has failed may still be tried again."""
    needs_attention: bool = False
    reason: str | None = None
    cure: str | None = None
    command: str | None = None
    loses_data: bool = False
    direction: str | None = None
    mode: str | None = None
    scope: str | None = None
    source: str | None = None
    target: str | None = None
    peer_admin_url: str | None = None
    started_at: int | None = None
    progress: MoveProgress | None = None
    """Of its present step."""
    steps: list[MoveStep] = []
    topics: list[TopicInMove] = []
    topic_count: int | None = None

    @property
    def tenant(self) -> str | None:
        """Of a migration within one tenant. Other moves are for superusers alone."""
        return Scope(self.scope).outline.text.partition("/")[0] if self.scope and self.kind == "migration" else None

    def held_by(self, obstacle: Obstacle | None) -> "MoveStatus":
        if not obstacle:
            return self
        present = (MoveState.RUNNING, MoveState.WAITING)
        steps = [replace(each, state=obstacle.state) if each.state in present else each for each in self.steps]
        return replace(self, **obstacle._asdict(), needs_attention=True, steps=steps)

    def seen_by(self, tenants: Set[str] | None) -> "MoveStatus | None":
        if tenants is None:
            return self
        if self.tenant not in tenants:
            return None
        topics = [
            replace(each, waiting_for=[without_foreign_topics(why, tenants) for why in each.waiting_for])
            for each in self.topics
        ]
        return replace(self, reason=self.reason and without_foreign_topics(self.reason, tenants), topics=topics)

    def finding(self) -> HealthFinding | None:
        if not self.needs_attention:
            return None
        has_failed = self.state is MoveState.FAILED
        kind = FindingKind.MOVE_FAILED if has_failed else FindingKind.MOVE_WAITING
        subject = f"migration {self.id}" if self.kind == "migration" else f"{self.kind} ({self.id})"
        cause = f"{self.title} {'has failed' if has_failed else 'is waiting'}. {self.reason}"
        link = ConsoleLink("move", self.id)
        return HealthFinding(
            Severity.WARNING, kind, subject, cause, self.cure or "", self.command, self.loses_data, link, self.tenant
        )


def steps_of(
    titles: Mapping[str, str], present: str | None, state: MoveState, progress: MoveProgress | None = None
) -> list[MoveStep]:
    """Those before the present one are done, and those after it pending. With no present one, all are done."""
    at = list(titles).index(present) if present else len(titles)
    return [
        MoveStep(name, title, state, progress)
        if number == at
        else MoveStep(name, title, "done" if number < at else "pending")
        for number, (name, title) in enumerate(titles.items())
    ]


def marked(steps: list[MoveStep], state: str, *names: str) -> list[MoveStep]:
    return [replace(each, state=state) if each.name in names else each for each in steps]


def share(done: int, total: int, unit: str) -> MoveProgress | None:
    """None if there is nothing to do, since a full bar would then say too much."""
    return MoveProgress(max(0, min(done, total)), total, unit) if total else None
