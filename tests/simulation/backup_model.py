"""The reference model's part for backups and restores. It reads a backup's objects itself, as `stored.py` does.

A backup owes each holder the messages that its cluster listed, and owed that holder, from the backup's start to its
manifest. When a log is restored into the backup's own region, those debts are owed again.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import stored
from tests.simulation.names import COMPACTED, HISTORY, is_rehearsal, region_of, tokens_in
from tests.simulation.stored import base_of

_LOGS = "/managed-ledgers/"
_DEDUPLICATION = "pulsar.dedup"


@dataclass(eq=False)
class Backup:
    id: str
    cluster: str
    scope: str
    began_at: float
    job: object
    bucket: object
    debts: dict
    """By message, the names of its holders."""
    sources: dict | None = field(default_factory=dict)
    """The ledgers that its snapshots have named, each with its id in the backup. None after its first round."""
    carried: set = field(default_factory=set)
    """The logs that left its cluster while it ran. A drain may have brought one back without its messages."""
    is_given_up: bool = False
    """Whether a prune has been told by name to delete it."""
    manifest: dict | None = None
    namespaces: list = field(default_factory=list)
    logs: dict = field(default_factory=dict)
    """By name, each a `stored.BackedUpLog`."""
    positions: dict = field(default_factory=dict)
    """By log and token, where its data ledgers hold that."""

    @property
    def region(self):
        return region_of(self.cluster)

    @property
    def exists(self):
        return bool(self.manifest) and f"backups/manifests/{self.id}" in self.bucket.objects

    @property
    def topics(self):
        return sorted({base_of(name) for name in self.logs})


def covers(scope, log):
    scope = scope.removeprefix("persistent://")
    return not scope or f"{base_of(log)}/".startswith(f"{scope}/")


class BackupModel:
    def __init__(self, world, model):
        self.all = {}
        """By id, also those that never finished."""
        self.restored = {}
        """By region and log, the backup from which it was last restored."""
        self._world, self._model = world, model
        self._highest_seen = defaultdict(lambda: -1)
        """By region and log, the highest ledger id that a client has seen."""
        self._floors = {}
        """By tree and path, for a restored log with no new ledger yet: its last ledger, and the id to exceed."""

    @property
    def existing(self):
        return [each for each in self.all.values() if each.exists]

    # Backups.

    def begin(self, backup_id, cluster, scope, job, bucket):
        model, tree, debts = self._model, self._world.trees[cluster], {}
        for log in (log for log in model.logs_on(tree) if log.is_served and covers(scope, log.name)):
            data, view = (model.tokens_listed(tree, some) for some in (log.ledgers, filter(None, [log.compacted])))
            for message in (model.messages[number] for number in sorted({number for number, _ in data | view})):
                parts = {(message.number, part) for part in range(message.parts)}
                debts[message] = {
                    name
                    for region, name in model.owed(message)
                    if region == region_of(cluster) and parts <= (data | view if name == COMPACTED else data)
                }
        self.all[backup_id] = Backup(backup_id, cluster, scope, self._world.loop.now, job, bucket, debts)
        return self.all[backup_id]

    def snapshots_taken(self, backup, snapshots):
        """Those of later rounds are not noted, since a late call of the round before may have narrowed the hold."""
        tree = self._world.trees[backup.cluster]
        for snapshot in snapshots if backup.sources is not None else ():
            for stored_id, source in snapshot["sources"].items():
                if ledger := self._model.ledger_at(tree, (source["cluster"], source["storedId"])):
                    backup.sources[ledger] = int(stored_id)

    def source_deleted(self, where, ledger_id, ledger, process):
        """P7: a cluster keeps what a running backup is still to copy."""
        for backup in (each for each in self.all.values() if ledger in (each.sources or ()) and each.job.is_running):
            is_copied = ("backups", backup.sources[ledger]) in backup.bucket.ledgers
            if backup.cluster == self._world.cluster_of(process) and not is_copied:
                self._world.fail("P7", f"ledger {ledger_id} was deleted from {where} while {backup.id} needed it")

    def finished(self, bucket, backup_id):
        backup, model = self.all[backup_id], self._model
        backup.manifest, backup.namespaces, backup.logs = stored.backup(bucket.objects, backup_id)
        if not self.check_whole(backup):
            return
        excused = [*backup.manifest.get("missing", ()), *backup.manifest.get("moved", ())]
        if backup.manifest.get("moved") and not self._world.has_migrated:
            self._world.fail("P7", f"backup {backup_id} says that {backup.manifest['moved']} have moved, and none has")
        backup.debts = {
            message: names & {name for region, name in model.owed(message) if region == backup.region}
            for message, names in backup.debts.items()
            if f"persistent://{base_of(message.log)}" not in excused
        }
        in_views = set()
        for name, log in backup.logs.items():
            for ledger in log.ledgers:
                for entry, data in enumerate(bucket.ledgers["backups", ledger.stored_id].entries[: ledger.entries]):
                    for token in tokens_in(data):
                        if ledger.is_data:
                            backup.positions.setdefault((name, token), []).append((ledger.id, entry))
                        else:
                            in_views.add(token)
        for message in [each for each in backup.debts if each.log in backup.carried]:
            if (message.log, (message.number, 0)) not in backup.positions:
                del backup.debts[message]
        for problem in (*self._unpaid(backup, in_views), *self._misplaced(backup), *self._ahead(backup)):
            self._world.fail("P7", f"backup {backup_id} of {backup.cluster} {problem}")

    def check_whole(self, backup):
        for name, log in backup.logs.items():
            for ledger in log.ledgers:
                copy = backup.bucket.ledgers.get(("backups", ledger.stored_id))
                if not copy or len(copy.entries) < ledger.entries:
                    self._world.fail("P7", f"backup {backup.id} lists ledger {ledger.id} of {name}, and lacks it")
                    return False
        return True

    def _unpaid(self, backup, in_views):
        for message, names in backup.debts.items():
            for token in ((message.number, part) for part in range(message.parts)):
                positions = backup.positions.get((message.log, token), ())
                for name in sorted(names):
                    if not (positions or (name == COMPACTED and (token in in_views or message.is_tombstone))):
                        yield f"lacks {message}, which {name!r} is owed"
                    elif name not in (HISTORY, COMPACTED):
                        cursor = backup.logs[message.log].cursors.get(name)
                        if not cursor or all(stored.has_acked(cursor, each) for each in positions):
                            yield f"has no {name!r} that is still to get {message}"

    def _misplaced(self, backup):
        """P3 and P4: each message has its id, and each ack that had a receipt is there."""
        model = self._model
        for (_, (number, part)), positions in backup.positions.items():
            message = model.messages[number]
            known = message.ids.get(backup.region)
            if known and part == message.parts - 1 and known[:2] not in positions and model.has_one_id(message):
                yield f"has {message} at {positions}"
        for name, message, message_id in model.acks_confirmed_before(backup.region, backup.began_at):
            if message_id[:2] in backup.positions.get((message.log, (message.number, message.parts - 1)), ()):
                cursor = backup.logs[message.log].cursors.get(name)
                if cursor and not stored.has_acked(cursor, message_id[:2]):
                    yield f"lacks the ack of {name!r} for {message}"

    def _ahead(self, backup):
        """A cursor that is ahead of its log would pass new messages, or take a resend for a duplicate."""
        later, tree = defaultdict(list), self._world.trees[backup.cluster]
        # After a drain, the state also covers messages that only the former cluster has.
        listed = {(log.name, each.id) for log in self._model.logs_on(tree) for each in log.ledgers}
        for message in self._model.messages:
            if message.id and message.region == backup.region and message.log in backup.logs:
                is_in_backup = (message.log, (message.number, message.parts - 1)) in backup.positions
                if (
                    message.id[:2] > backup.logs[message.log].end
                    and (message.log, message.id[0]) in listed
                    and not is_in_backup
                ):
                    later[message.log] += [message] if self._model.has_one_id(message) else []
        for name, log in backup.logs.items():
            for holder, cursor in log.cursors.items():
                if (last := stored.last_acked(cursor)) > log.end and last[1] >= 0:
                    yield f"has {holder!r} of {name} at {last}, past its log's end at {log.end}"
            numbers = log.cursors[_DEDUPLICATION].numbers if _DEDUPLICATION in log.cursors else ()
            highest = {each.key: each.value for each in numbers}
            for message in later[name]:
                is_begun = any(key.startswith(f"{message.producer}\n{message.producer}") for key in highest)
                if highest.get(message.producer, -1) >= message.sequence + is_begun:
                    yield f"lacks {message}, and would take a resend of it for a duplicate"

    # What changes at a backup location.

    def object_changed(self, url, process):
        job = self._world.jobs.get(process)
        if not job or job.verb not in ("backup", "prune"):
            self._world.fail("P7", f"{job.verb if job else process.name} has changed {url}")

    def ledger_pruned(self, bucket, stored_id, copy):
        """One that is damaged may go, to be made anew."""
        for backup in (each for each in self.existing if each.bucket is bucket and not copy.damaged):
            self.check_whole(backup)
        for tree in (self._world.trees[name] for name in self._world.living_clusters):
            for log in (log for log in self._model.logs_on(tree) if log.is_served):
                for listed in filter(None, (*log.ledgers, log.compacted)):
                    if listed.copies[0][1] == stored_id and self._model.bucket_at(tree, listed.copies[0]) is bucket:
                        self._world.fail("P7", f"ledger {listed.id} of {log.name} was pruned while {tree.name} read it")

    # Restores.

    def seen(self, region, log, message_id):
        self._highest_seen[region, log] = max(self._highest_seen[region, log], message_id[0])

    def before_commit(self, tree, operations):
        """Returns the logs that the commit restores, each with its path and the backup."""
        return [
            (each.path, self.all[origin])
            for each in operations
            if self.all and each.path.startswith(_LOGS) and each.path.count("/") == 5
            if (origin := stored.restored_from(getattr(each, "value", b"")))
            if not stored.ledger_ids(tree.get(each.path).value) and stored.is_restoring(tree, each.path)
        ]

    def after_commit(self, tree, operations, restored):
        for path in (each.path for each in operations if (tree, each.path) in self._floors):
            last, floor = self._floors[tree, path]
            ids = stored.ledger_ids(tree.get(path).value)
            if not ids or ids[-1] != last:
                del self._floors[tree, path]
                if ids and ids[-1] <= floor:
                    self._world.fail("P3", f"restored {path} goes on at {ids[-1]}, and clients have seen {floor}")
        for each in operations if self.all else ():
            if each.path.startswith(_LOGS) and b'"frozen"' in getattr(each, "value", b""):
                for running in (it for it in self.all.values() if it.cluster == tree.name and not it.manifest):
                    running.carried.add(stored.log_name(each.path))
        for path, backup in restored:
            self._note_restored(tree, path, backup)

    def delivered(self, message, region, name, message_id):
        if not (backup := self.restored.get((region, message.log))):
            return
        positions = backup.positions.get((message.log, (message.number, message.parts - 1)))
        is_sent_once = is_rehearsal(region) or (message.sends == 1 and message.region == region)
        if positions and is_sent_once and message_id[:2] not in positions:
            self._world.fail("P3", f"{message} is at {positions} in {backup.id}, and is restored at {message_id}")
        cursor = backup.logs[message.log].cursors.get(name)
        if is_rehearsal(region) and cursor and stored.has_acked(cursor, message_id[:2]):
            self._world.fail("P4", f"{name!r} gets {message} again, although {backup.id} has its ack")

    def _note_restored(self, tree, path, backup):
        name, region = stored.log_name(path), region_of(tree.name)
        log, ids = backup.logs[name], stored.ledger_ids(tree.get(path).value)
        self._world.note(f"{name} is restored on {tree.name}")
        self.restored[region, name] = backup
        if ids != [each.id for each in log.ledgers if each.is_data]:
            self._world.fail("P3", f"{name} is restored with ledgers {ids}, which are not those of {backup.id}")
        for holder, cursor in log.cursors.items():
            if stored.acks_in(stored.cursor(tree, path, holder)) != stored.acks_in(cursor):
                self._world.fail("P4", f"{holder!r} of {name} is not restored where it is in {backup.id}")
        self._floors[tree, path] = ids[-1] if ids else None, max(self._highest_seen[backup.region, name], *ids, -1)
        if region == backup.region:
            for running in (each for each in self.all.values() if not each.manifest):
                running.debts = {message: names for message, names in running.debts.items() if message.log != name}
            self._model.owe_again(region, name, backup.debts)
