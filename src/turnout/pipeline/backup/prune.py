"""Deletes old backups, and then every ledger that no remaining backup refers to."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import msgspec

from turnout.errors import Conflict, NotFound
from turnout.model.backup_calls import RestoreState
from turnout.model.backups import BackupManifest
from turnout.pipeline.backup.environment import AdminCalls, BackupEnvironment
from turnout.pipeline.backup.location import BackupLocation
from turnout.pipeline.backup.lock import LocationLock
from turnout.pipeline.backup.restore import restores_of
from turnout.runtime.tasks import for_each
from turnout.storage.archive.layout import NewerObject
from turnout.storage.ledger_storage import Damaged


class BackupsPruned(msgspec.Struct, frozen=True, rename="camel"):
    deleted: list[str]
    kept: list[str]
    in_use: list[str]
    """Those that are kept only because a cluster is still restoring them."""
    ledgers: int
    size_bytes: int = msgspec.field(name="bytes")
    """Of the ledgers' objects, with those of backups that never finished."""
    is_dry_run: bool = msgspec.field(name="dryRun")


def beyond_the_newest(manifests: Sequence[BackupManifest], keep: int) -> list[str]:
    """Of each cluster's backups of each scope, those that are older than the `keep` newest complete ones.

    A cluster that has restored every topic of another counts as that one. Any other does not, even under the same
    name. So the backups of an empty replacement never push out those of the cluster that was lost.
    """
    series = defaultdict[tuple[str, str], list[BackupManifest]](list)
    for newer in reversed(manifests):
        for cluster in dict.fromkeys((newer.cluster_id, *newer.successor_of)):
            series[cluster, newer.scope].append(newer)
    return [
        each.id
        for each in manifests
        if sum(it.started_at_ms > each.started_at_ms and not it.missing for it in series[each.cluster_id, each.scope])
        >= keep
    ]


async def prune_backups(
    environment: BackupEnvironment,
    url: str,
    *,
    keep: int | None,
    named: Collection[str] = (),
    users: Sequence[AdminCalls] = (),
    is_dry_run: bool = False,
) -> BackupsPruned:
    """Deletes the `named` backups, and all but the newest `keep`. It spares those that one of `users` is restoring."""
    location = await BackupLocation.open(environment.open_objects, url, writes=not is_dry_run)
    if is_dry_run:
        return await _prune(location, None, keep, named, users)
    lock = LocationLock(location.objects, "prune", is_exclusive=True)
    async with lock.held():
        return await _prune(location, lock, keep, named, users)


async def _prune(
    location: BackupLocation,
    lock: LocationLock | None,
    keep: int | None,
    named: Collection[str],
    users: Sequence[AdminCalls],
) -> BackupsPruned:
    manifests, unreadable = await location.listing()
    if unknown := sorted(set(named) - {each.id for each in manifests} - unreadable.keys()):
        raise NotFound(f"there is no backup {unknown[0]} at {location.url}")
    restores = [await restores_of(admin, location.ledgers.identity) for admin in users]
    in_use = {backup for each in restores if each and each.state is not RestoreState.DONE for backup in each.backups}
    due = {*named, *(beyond_the_newest(manifests, keep) if keep else ())}
    deleted, needed = sorted(due - in_use), set[int]()
    kept = [each for each in manifests if each.id not in deleted]
    for manifest in kept:
        try:
            needed.update(it.stored_id for topic in (await location.contents(manifest)).topics for it in topic.ledgers)
        except (Damaged, NewerObject) as error:
            unreadable[manifest.id] = str(error)
    for backup in sorted(unreadable.keys() - set(deleted)):
        raise Conflict(
            f"cannot prune, since it is not known which ledgers backup {backup} needs: "
            f"{unreadable[backup].rstrip('.')}. To give that backup up, run `turnout pipeline backups prune --backup "
            f"{backup}`"
        )
    stored, abandoned = await location.ledgers.stored_sizes(), dict[str, int]()
    unneeded = {it: sizes for it, sizes in stored.items() if it not in needed}
    for stored_id in sorted(needed & stored.keys()):
        abandoned |= await location.ledgers.abandoned_segments(stored_id, stored[stored_id])

    async def delete(stored_id: int) -> None:
        if lock:
            lock.check()
            await location.ledgers.delete(stored_id)

    if lock:
        lock.check()
        await location.delete_manifests(deleted)
        await location.delete_leftovers([each.id for each in kept])
        await location.objects.delete(sorted(abandoned))
    await for_each(sorted(unneeded), delete)
    size_bytes = sum(sum(sizes.values()) for sizes in (*unneeded.values(), abandoned))
    return BackupsPruned(deleted, [each.id for each in kept], sorted(due & in_use), len(unneeded), size_bytes, not lock)
