"""Has a cluster adopt the topics of a backup. It needs no Spark, and only reads the backup."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from turnout.client.admin import AdminError
from turnout.errors import Conflict, NotFound, TurnoutError
from turnout.model.backup_calls import (
    BeginRestore,
    EndRestore,
    RestorePlan,
    RestoreSource,
    RestoreStatus,
    RestoreTopic,
    TopicOutline,
)
from turnout.model.backups import BackupContents, BackupManifest, LogBackup, TopicBackup
from turnout.model.effective_clusters import REPLICATION
from turnout.model.migration_types import Scope
from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
from turnout.pipeline.backup.location import BackupLocation
from turnout.pipeline.backup.lock import is_being_pruned
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each
from turnout.storage.ledger_storage import Damaged

_CALL_BYTES: Final = 2 * 2**20
_LOGS_PER_CALL: Final = 200
_CALLS_AT_ONCE: Final = 8
_POLL_S: Final = 0.25
_PRUNE_POLL_S: Final = 5.0
_REST_PER_SECOND_OF_POLL: Final = 10
_NOTHING: Final = type(None)


class RestoreOptions(msgspec.Struct, frozen=True):
    scope: Scope
    backup: str | None = None
    """None for the latest that has anything in the scope."""
    replicates: bool = False
    skips_existing: bool = False
    is_dry_run: bool = False


class Restored(msgspec.Struct, frozen=True, rename="camel"):
    backup: str
    cluster: str
    """Of which the backup was taken."""
    started_at_ms: int
    """When that was."""
    topics: list[str]
    size_bytes: int = msgspec.field(name="bytes")
    existing: list[str]
    failed: dict[str, str]
    """The topics that the cluster has refused, and those that the backup lacks, each with the reason."""
    notes: list[str]
    location_identity: str
    is_partial: bool
    """Whether the cluster has refused a topic, and so waits for the restore to be run again."""
    status: RestoreStatus | None = None
    """Set after a wait."""


class _ClusterStatus(msgspec.Struct):
    restores: list[RestoreStatus]


async def restore_backup(
    environment: BackupEnvironment, admin: AdminCalls, url: str, options: RestoreOptions
) -> Restored:
    """Returns when every topic is served. If it is cut short, the same call goes on from there."""
    location = await BackupLocation.open(environment.open_objects, url)
    manifest, whole = await _choose(location, options)
    contents = _narrowed(whole, options.scope)
    source = RestoreSource(location.url, location.ledgers.identity, manifest.id, contents.origin, options.replicates)
    topics = {each.name: each for each in contents.topics}
    own_clusters = sorted({name for each in contents.topics for name in each.policies.get(REPLICATION) or ()})
    flags = (options.skips_existing, options.is_dry_run)
    begin = BeginRestore(source, contents.tenants, contents.namespaces, list(topics), own_clusters, *flags)
    if options.is_dry_run:
        begin = replace(begin, outlines={name: _outline(topic) for name, topic in topics.items()})
    plan = await _begin(environment, admin, location, begin)
    refused = dict(plan.refused)
    unreachable: list[TurnoutError] = []

    async def restore_topic(name: str) -> None:
        namespace = contents.namespaces[str(TopicName.parse(name).namespace)].record
        try:
            for number, logs in enumerate(parts := [] if unreachable else list(_in_calls(topics[name].logs)), 1):
                part = RestoreTopic(source, namespace, replace(topics[name], logs=logs), number == len(parts))
                await admin("POST", "/backups/restore/topic", part, _NOTHING)
        except AdminError as error:
            refused[name] = str(error)
        except TurnoutError as error:  # Each of the others would wait as long for the cluster.
            unreachable.append(error)

    if not options.is_dry_run:
        await for_each(plan.to_restore, restore_topic, _CALLS_AT_ONCE)
        if unreachable:
            raise TurnoutError(f"{unreachable[0]}. Run the restore again with --backup {manifest.id} to go on")
        is_whole = len(plan.to_restore) == len(whole.topics) and not (manifest.scope or manifest.missing)
        await admin("POST", "/backups/restore/end", EndRestore(source, not refused, is_whole), _NOTHING)
    done = [name for name in plan.to_restore if name not in refused]
    size_bytes = sum(ledger.size_bytes for name in done for ledger in topics[name].ledgers)
    lacking = {
        name: f"this backup lacks it, so name an earlier one with --backup. It failed with: {reason}"
        for name, reason in manifest.missing.items()
        if TopicName.parse(name) in options.scope
    }
    facts = (manifest.id, manifest.cluster, manifest.started_at_ms, done, size_bytes, plan.existing)
    return Restored(*facts, lacking | refused, plan.notes, source.identity, bool(refused))


def _outline(topic: TopicBackup) -> TopicOutline:
    return TopicOutline([each.digest for each in topic.schemas], bool(topic.logs and not topic.partitioned))


async def _begin(
    environment: BackupEnvironment, admin: AdminCalls, location: BackupLocation, request: BeginRestore
) -> RestorePlan:
    """A prune takes its lock, and then asks the cluster what it is restoring. This tells the cluster, and then looks
    for the lock. So either the prune spares the backup, or no topic is created from one that it has deleted.
    """
    while True:
        plan = await admin("POST", "/backups/restore/begin", request, RestorePlan)
        if request.is_dry_run:
            return plan
        if not await is_being_pruned(location.objects):
            break
        environment.report("Waiting for a prune to end. If it was killed, that takes up to three minutes.")
        await asyncio.sleep(_PRUNE_POLL_S)
    try:
        await location.manifest(request.source.backup)
    except NotFound:
        await admin("POST", "/backups/restore/end", EndRestore(request.source, True, False), _NOTHING)
        raise NotFound(f"backup {request.source.backup} has just been pruned. Restore another") from None
    return plan


async def restores_of(admin: AdminCalls, identity: str) -> RestoreStatus | None:
    """How far a cluster is with what it has restored from the location that has this identity."""
    restores = (await admin("GET", "/backups", None, _ClusterStatus)).restores
    return next((each for each in restores if each.identity == identity), None)


async def wait_until_copied(environment: BackupEnvironment, admin: AdminCalls, identity: str) -> RestoreStatus | None:
    """Returns when the cluster no longer needs the location, or has failed to copy some of its ledgers."""
    told = ""
    while True:
        started_s, status = clock.monotonic(), await restores_of(admin, identity)
        if not status or status.finished_at_ms or status.failures:
            return status
        waiting = f", waiting for: {status.waiting_for}" if status.waiting_for else "."
        amount = f"{counted(status.ledgers_left, 'ledger')} ({counted(status.bytes_left, 'byte')})"
        left = f"has {amount} left to copy in" if status.ledgers_left else "is finishing the restore"
        if (text := f"The cluster {left}{waiting}") != told:
            environment.report(told := text)
        await asyncio.sleep(max(_POLL_S, _REST_PER_SECOND_OF_POLL * min(1, clock.monotonic() - started_s)))


async def _choose(location: BackupLocation, options: RestoreOptions) -> tuple[BackupManifest, BackupContents]:
    """It never passes over a later backup that it cannot read, since that would lose messages in silence."""
    scope = options.scope
    if options.backup:
        manifests, unreadable = [await location.manifest(options.backup)], dict[str, str]()
    else:
        manifests, unreadable = await location.listing()
    fallback = None
    for manifest in reversed(manifests):
        if later := [backup for backup in unreadable if backup[:16] >= manifest.id[:16]]:
            reason = unreadable[later[-1]].rstrip(".")
            raise Damaged(f"cannot restore backup {later[-1]}: {reason}. To restore another, add --backup")
        if not scope.overlaps(Scope(manifest.scope)):
            continue
        contents = await location.contents(manifest)
        narrowed = _narrowed(contents, scope)
        if narrowed.topics or any(TopicName.parse(name) in scope for name in manifest.missing):
            await _check_no_rival(location, manifests, manifest, scope)
            return manifest, contents
        if not scope.topic and (narrowed.namespaces if "/" in scope.text else narrowed.tenants):
            fallback = fallback or (manifest, contents)
    if unreadable:
        raise Damaged(f"cannot restore backup {max(unreadable)}: {unreadable[max(unreadable)]}")
    if fallback:
        return fallback
    if not manifests:
        raise NotFound(f"there is no finished backup at {location.url}")
    which = f"backup {options.backup} has nothing" if options.backup else f"no backup at {location.url} has anything"
    raise NotFound(f"{which} of {scope}")


async def _check_no_rival(
    location: BackupLocation, manifests: list[BackupManifest], latest: BackupManifest, scope: Scope
) -> None:
    """The operator must choose if the latest is of one namespace, say, or of a replacement that is nearly empty."""
    covered = Scope(latest.scope)
    for other in reversed({(each.cluster_id, each.scope): each for each in manifests}.values()):
        is_same_cluster = other.cluster_id in (latest.cluster_id, *latest.successor_of)
        if not scope.overlaps(Scope(other.scope)):
            continue
        if is_same_cluster and (covered.covers(scope) or covered.covers(Scope(other.scope))):
            continue
        is_rival = True  # So is one that cannot be read.
        with suppress(Damaged):
            topics = _narrowed(await location.contents(other), scope).topics
            is_rival = any(not is_same_cluster or TopicName.parse(each.name) not in covered for each in topics)
        if is_rival:
            difference = (
                f"is only of {covered}, and {other.id} is of {Scope(other.scope)}"
                if is_same_cluster
                else f"is of cluster {latest.cluster!r}, and {other.id} is of another, named {other.cluster!r}"
            )
            raise Conflict(
                f"cannot tell which backup to restore: the latest, {latest.id}, {difference}. "
                "Name one with --backup. `turnout pipeline backups list` shows them"
            )


def _narrowed(contents: BackupContents, scope: Scope) -> BackupContents:
    namespaces = {name: each for name, each in contents.namespaces.items() if scope.overlaps(Scope(name))}
    return replace(
        contents,
        tenants={name: each for name, each in contents.tenants.items() if scope.overlaps(Scope(name))},
        namespaces={name: replace(it, non_persistent={}) if scope.topic else it for name, it in namespaces.items()},
        topics=[each for each in contents.topics if TopicName.parse(each.name) in scope],
    )


def _in_calls(logs: list[LogBackup]) -> Iterator[list[LogBackup]]:
    """Yields at least one, which may be empty."""
    group, size_bytes = list[LogBackup](), 0
    for log in logs:
        cost = len(msgspec.json.encode(log))
        if group and (size_bytes + cost > _CALL_BYTES or len(group) == _LOGS_PER_CALL):
            yield group
            group, size_bytes = [], 0
        group.append(log)
        size_bytes += cost
    yield group
