"""The reference model: every message that was sent, and who is still owed it. It uses no code of the broker's.

A message is owed to each *holder* that surely existed when it was first sent: a subscription, the topic's retained
history, or its compacted view, in its own region and in those that it is replicated to. The debt ends with an ack, or
with a command whose stated purpose is to discard, and then only for what the cluster that got the command holds.

The model hears from the clients and the operator, and watches what is written to storage and to metadata. It fails the
run at the first deletion, receipt or delivery that breaks a promise.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import stored
from tests.simulation.backup_model import BackupModel
from tests.simulation.names import COMPACTED, HISTORY, HOME, WEST, is_rehearsal, region_of, tokens_in
from tests.simulation.stored import base_of, namespace_of

WAIVERS = {
    "history": "retention no longer keeps everything",
    "compaction": "the topic may not be compacted",
    "replication": "messages may not reach the other region",
    "backlog": "a policy may expire unacked messages",
    "service": "the topic may take no more clients",
    "refusals": "clients may be refused, until the namespace is made again",
    "deduplication": "a resend after a fault may be stored twice",
    "marks": "storage was left by force, so any resend may be stored twice",
    "ids": "the topic may have been made anew, or exist in two clusters",
    "acks": "a cursor may fall back to its checkpoint",
    "schemas": "versions may have been deleted",
    "delays": "delayed messages may come at once",
    WEST: "the other region may have lost the topic with its shared records",
}
_STORAGE_CLUSTERS = "/admin/bookie-clusters/clusters/"
_LOGS = "/managed-ledgers/"
_MIGRATIONS = "/turnout/migrations/"
_DELETION_QUEUE = "/admin/bookie-clusters/doomed/"


@dataclass(eq=False)
class Message:
    number: int
    region: str
    log: str
    key: bytes
    producer: str
    sequence: int
    parts: int = 1
    """More than one if it is sent in chunks."""
    due_s: float = 0.0
    is_tombstone: bool = False
    holders: set = field(default_factory=set)
    """Each as a region and a name."""
    sent_at: float | None = None
    sends: int = 0
    was_stored: bool = False
    is_abandoned: bool = False
    """Its producer has given it up."""
    is_confirmed: bool = False
    id: tuple | None = None
    """From its receipt. None if that called it a duplicate."""
    must_exceed: tuple | None = None
    ids: dict = field(default_factory=dict)
    """By region, the id under which it was first delivered."""
    schema: tuple | None = None

    def __str__(self):
        return f"message {self.number} (id {self.id}) of {self.log}, sent in {self.region} at {self.sent_at:.3f}"


@dataclass(eq=False)
class Discard:
    """A command that may discard messages, from its start until nothing of it can run any more."""

    cluster: str
    scope: str
    """A topic or a namespace."""
    holder: str | None = None
    """None for all."""
    deletes: bool = False
    """The subscription or the topic itself goes too."""
    ledger_id: int | None = None
    held: set = field(default_factory=set)
    """The messages that the cluster has listed meanwhile."""
    served: set = field(default_factory=set)
    """The topics for which it has taken writes meanwhile."""

    def covers(self, log):
        return self.scope in (base_of(log), namespace_of(log))

    def ends(self, message, holder):
        region, name = holder
        if not self.covers(message.log) or self.holder not in (None, name):
            return False
        if self.deletes and base_of(message.log) in self.served and region == region_of(self.cluster):
            return True
        is_replica_here = region == region_of(self.cluster) != message.region
        return message.number in self.held or (is_replica_here and self.deletes)


class Model:
    def __init__(self, world):
        self.messages = []
        self.subscriptions = defaultdict(set)
        """By region and log, the names of those that surely exist."""
        self.discards = []
        self.waived = defaultdict(set)
        """By topic or namespace, what the operator's commands have made uncertain there. See `waive`."""
        self.has_had_faults = False
        self.deletions = 0
        self.offloaded = set()
        """The addresses in archives that a log has listed as live."""
        self.backups = BackupModel(world, self)
        self.given_up = set()
        """By bucket and id, the ledgers that were still to be deleted when their failing archive was unregistered."""
        self._world = world
        self._namespaces = {each.name: each for each in world.topology.namespaces}
        self._contents = {}
        """For each ledger, the tokens in each of its entries."""
        self._copies = defaultdict(list)
        """By region and token, the ledgers that hold it."""
        self._highest_ids = {}
        self._newest_stored = defaultdict(int)
        self._confirmed_acks = {}
        self._changed_at = defaultdict(float)
        """By topic or namespace, when a command last may have deleted or rewound one of its subscriptions."""
        self._rewinding = []
        self._failed_reads = set()
        self._known_damage = {}
        self._read_again_at = {}
        self._queued_at = {}

    # What the operator does.

    def waive(self, scope, *what):
        """Gives up promises for a topic, for a namespace, or with "" for all. Each is named in `WAIVERS`."""
        assert set(what) <= WAIVERS.keys(), what
        self.waived[scope].update(what)
        for message in self.messages:
            message.holders = {holder for holder in message.holders if self.applies(message, holder)}

    def is_waived(self, log, what):
        return any(what in self.waived[scope] for scope in (base_of(log), namespace_of(log), ""))

    def begin(self, discard):
        self.discards.append(discard)
        self._note_holdings(discard)

    def end(self, discard, may_have_acted):
        self._note_holdings(discard)
        self.discards.remove(discard)
        if may_have_acted:
            for message in self.messages:
                message.holders = {holder for holder in message.holders if not discard.ends(message, holder)}
            if discard.deletes:
                self._changed_at[discard.scope] = self._world.loop.now
                for (region, log), names in self.subscriptions.items():
                    if discard.covers(log) and region == region_of(discard.cluster):
                        names -= {discard.holder} if discard.holder and discard.served else set()
                        names -= set(names) if not discard.holder and base_of(log) in discard.served else set()
            for topic in sorted(discard.served) if discard.deletes and not discard.holder else ():
                self.waive(topic, "replication", "ids", "deduplication", "schemas")

    def begin_rewind(self, scope):
        self._rewinding.append(scope)

    def end_rewind(self, scope):
        self._rewinding.remove(scope)
        self._changed_at[scope] = self._world.loop.now

    def subscribed(self, region, log, name, asked_at):
        is_in_doubt = any(each.deletes and each.covers(log) for each in self.discards)
        if not is_in_doubt and self._last_change(log) <= asked_at:
            self.subscriptions[region, log].add(name)

    def growing(self, region, topic, first, stop):
        """New partitions must have the subscriptions of the old."""
        if not any(each.deletes and each.covers(topic) for each in self.discards):
            for index in range(first, stop):
                names = self.subscriptions[region, f"{topic}-partition-0"]
                self.subscriptions[region, f"{topic}-partition-{index}"] |= names

    def owe_again(self, region, log, debts):
        """The log has been restored, and so its subscriptions have gone back."""
        self._changed_at[base_of(log)] = self._world.loop.now
        for message, names in debts.items():
            if message.log == log:
                message.holders |= {(region, name) for name in names if self.applies(message, (region, name))}

    def region_lost(self, region):
        """With its only cluster, and all that was stored there. No one is owed what only that could have given."""
        self.waive("", "acks", "marks", "schemas", "refusals")
        for message in self.messages:
            message.holders = {each for each in message.holders if region not in (each[0], message.region)}
        for key in [key for key in self._copies if key[0] == region]:
            del self._copies[key]
        for key in [key for key in self.subscriptions if key[0] == region]:
            del self.subscriptions[key]

    # What the clients see.

    def new_message(self, *facts, **traits):
        self.messages.append(message := Message(len(self.messages), *facts, **traits))
        return message

    def sent(self, message):
        message.sends += 1
        if message.sent_at is None:
            message.sent_at = self._world.loop.now
            message.must_exceed = self._highest_ids.get((message.region, message.log))
            holders = (
                (region, name)
                for region in (HOME, WEST)
                for name in (HISTORY, COMPACTED, *self.subscriptions[region, message.log])
            )
            message.holders = {holder for holder in holders if self.applies(message, holder)}

    def confirmed(self, message, message_id):
        message.is_confirmed, message.id = True, message_id
        if message_id:
            self.backups.seen(message.region, message.log, message_id)
        if not message.was_stored:
            self._world.fail("P1", f"{message} has a receipt, and was never stored")
        if message_id and not self._may_be_recreated(message.log):
            if message.must_exceed and message_id[:2] <= message.must_exceed:
                self._world.fail("P3", f"{message} has no higher id than {message.must_exceed}, confirmed before it")
            key = message.region, message.log
            self._highest_ids[key] = max(self._highest_ids.get(key, (-1, -1)), message_id[:2])
            self._check_id(message, message.region, message_id)

    def delivered(self, message, region, name, message_id, subscribed_at, broker, is_shared):
        self.backups.seen(region, message.log, message_id)
        self.backups.delivered(message, region, name, message_id)
        if is_rehearsal(region):
            return
        self._check_id(message, region, message_id)
        if (
            is_shared
            and message.due_s > self._world.loop.wall_time() + 0.001
            and not self.is_waived(message.log, "delays")
        ):
            self._world.fail("P2", f"{message} was delivered before it was due")
        delivered_at, confirmed_at = self._confirmed_acks.get((region, name, message.number, message_id), (0, None))
        if confirmed_at and confirmed_at < subscribed_at and not self._may_be_rewound(message.log, delivered_at):
            self._world.fail("P4", f"{name!r} got {message} again, after its ack was confirmed at {confirmed_at:.3f}")
        for part in range(message.parts) if self._failed_reads else ():
            for ledger in self._copies[region, message.number, part]:
                if (ledger, message.number, broker) in self._failed_reads:
                    self._known_damage.setdefault((ledger, message.number), self._world.loop.now)

    def acked(self, message, region, name):
        message.holders.discard((region, name))

    def ack_confirmed(self, message, region, name, message_id, delivered_at):
        self._confirmed_acks[region, name, message.number, message_id] = delivered_at, self._world.loop.now

    def acks_confirmed_before(self, region, time):
        """Those that nothing may have undone since, each as the subscription, the message and its id."""
        return [
            (name, self.messages[number], message_id)
            for (where, name, number, message_id), (delivered_at, confirmed_at) in self._confirmed_acks.items()
            if where == region and confirmed_at < time
            if not self._may_be_rewound(self.messages[number].log, delivered_at)
        ]

    def has_one_id(self, message):
        if self._may_be_recreated(message.log) or self.is_waived(message.log, "marks"):
            return False
        is_protected = self._world.topology.deduplicates and not self.is_waived(message.log, "deduplication")
        return is_protected or not self.has_had_faults

    def owed(self, message):
        """The holders that must still be able to get a message."""
        if not message.is_confirmed:
            return []
        holders = [each for each in sorted(message.holders) if not any(d.ends(message, each) for d in self.discards)]
        if self._newest_stored[message.region, message.log, message.key] > message.number:
            return [each for each in holders if each[1] != COMPACTED]
        return holders

    # What the stores see.

    def stored(self, cluster, ledger, entries):
        region, contents = region_of(cluster), self._contents.setdefault(ledger, [])
        for entry in entries:
            contents.append(found := tokens_in(entry))
            for number, part in found:
                self._copies[region, number, part].append(ledger)
                message = self.messages[number]
                message.was_stored = True
                if part == message.parts - 1:
                    key = region, message.log, message.key
                    self._newest_stored[key] = max(self._newest_stored[key], number)

    def archived(self, copy):
        """A backup's copy is no cluster's. It keeps a message only while a restored log lists it."""
        if copy.cluster:
            self.stored(copy.cluster, copy, copy.entries)
        else:
            self._contents[copy] = [tokens_in(entry) for entry in copy.entries]

    def checked(self, cluster, copy):
        """Spark has begun to read the whole of an archive's copy."""
        tree = self._world.trees[cluster]
        listed = (each for log in self.logs_on(tree) for each in log.ledgers)
        copy.is_checked = any(self.ledger_at(tree, each.copies[0]) is copy for each in listed)

    def storage_lost(self, disks):
        """No one is owed what was there, even if it has another copy. All else must still arrive."""
        self.waive("", "acks", "marks", "schemas", "compaction")
        for ledger in disks.ledgers.values():
            for number, _ in (each for found in self._contents.get(ledger, ()) for each in found):
                self.messages[number].holders = set()

    def read_failed(self, ledger, entry, process):
        for number, _ in self._contents[ledger][entry] if entry in ledger.damaged else ():
            self._failed_reads.add((ledger, number, process))

    def read_succeeded(self, ledger, entries):
        """Damage ends when faults stop. A repair that then reads the copy whole may rely on it again."""
        for entry in entries if self._known_damage and not ledger.damaged else ():
            for number, _ in self._contents[ledger][entry]:
                if (ledger, number) in self._known_damage:
                    self._read_again_at.setdefault((ledger, number), self._world.loop.now)

    def deleted(self, cluster, storage, ledger_id, ledger, process):
        """P7: nothing that is owed goes with a ledger. Damage that no one has met yet does not count."""
        self.deletions += 1
        self.backups.source_deleted(storage, ledger_id, ledger, process)
        region, queued_at = region_of(cluster), self._queued_at.get(ledger, self._world.loop.now)

        def was_damaged(copy):
            return self._known_damage.get(copy, queued_at) < queued_at <= self._read_again_at.get(copy, queued_at)

        def has_copy(number, part, region, name):
            return any(
                not was_damaged((other, number))
                and (name == COMPACTED or other.metadata["component"] != b"compacted-ledger")
                for other in self._copies[region, number, part]
            )

        tokens = [each for found in self._contents.pop(ledger, ()) for each in found]
        for number, part in tokens:
            self._copies[region, number, part].remove(ledger)
        for number, part in () if is_rehearsal(region) else tokens:
            message = self.messages[number]
            for where, name in self.owed(message):
                is_elsewhere = has_copy(number, part, where, name) or has_copy(number, part, message.region, name)
                is_elsewhere = is_elsewhere or self._is_read_from_backup(message, part)
                if not (is_elsewhere or (name == COMPACTED and message.is_tombstone)):
                    self._world.fail(
                        "P7",
                        f"ledger {ledger_id} was deleted from {storage} with the last good copy of {message}, "
                        f"which {name!r} in {where} is owed",
                    )

    def before_commit(self, tree, operations):
        self._check_archive_was_read(tree, operations)
        for discard in self.discards:
            if discard.cluster == tree.name:
                self._note_holdings(discard)

    def after_commit(self, tree, operations):
        for each in operations:
            if each.path.startswith(_DELETION_QUEUE) and hasattr(each, "value"):
                ledger = self.ledger_at(tree, stored.address(each.path.removeprefix(_DELETION_QUEUE)))
                self._queued_at.setdefault(ledger, self._world.loop.now)
            elif each.path.startswith(_DELETION_QUEUE):
                address = stored.address(each.path.removeprefix(_DELETION_QUEUE))
                if (bucket := self.bucket_at(tree, address)) and bucket.has_failed and len(operations) > 1:
                    self.given_up.add((bucket, address[1]))
            elif b"_pulsar.offloadedAtMs" in getattr(each, "value", b"") and each.path.startswith(_LOGS):
                live = (ledger.copies[0] for ledger in stored.log_at(tree, each.path).ledgers)
                self.offloaded.update(it for it in live if stored.storage(tree, it[0])[1] == "archive")
            if each.path.startswith(_STORAGE_CLUSTERS) or b'"adopted"' in getattr(each, "value", b""):
                self._check_ledger_lists(tree)
            elif each.path.startswith(_MIGRATIONS) and b'"phase":"ROLLED_BACK"' in getattr(each, "value", b""):
                self._check_all_is_back(tree, each.path.removeprefix(_MIGRATIONS))

    def ledger_at(self, tree, address):
        uri, kind = stored.storage(tree, address[0])
        if bucket := self._world.buckets.get(uri):
            return bucket.ledgers.get((kind, address[1]))
        return (disks := self._world.storages.get(uri.removeprefix("memory://"))) and disks.ledgers.get(address[1])

    def bucket_at(self, tree, address):
        return self._world.buckets.get(stored.storage(tree, address[0])[0])

    def logs_on(self, tree):
        return [log for namespace in self._namespaces for log in stored.logs_in(tree, namespace)]

    def tokens_listed(self, tree, ledgers):
        copies = (self.ledger_at(tree, address) for listed in ledgers for address in listed.copies)
        return {each for copy in copies for found in self._contents.get(copy, ()) for each in found}

    def _is_read_from_backup(self, message, part):
        for tree in self._world.trees.values() if self.backups.restored else ():
            for log in stored.logs_of(tree, base_of(message.log)) if not is_rehearsal(tree.name) else ():
                listed = filter(None, (*log.ledgers, log.compacted))
                in_backups = [each for each in listed if stored.storage(tree, each.copies[0][0])[1] == "backups"]
                if (message.number, part) in self.tokens_listed(tree, in_backups):
                    return True
        return False

    def _check_archive_was_read(self, tree, operations):
        """P7: an offload gives up an old copy only after reading the archive's once more, and so finds any damage.

        The cleanup of a switch goes by the last entry and by failed reads, as it does for any other copy.
        """
        queued = [each.path for each in operations if each.path.startswith(_DELETION_QUEUE) and hasattr(each, "value")]
        if not (queued and self.offloaded) or stored.switch_phase(tree) == "CLEANUP":
            return
        addresses = {stored.address(path.removeprefix(_DELETION_QUEUE)) for path in queued}
        for log in (log for log in self.logs_on(tree) if log.is_served):
            for live, *old in (each.copies for each in log.ledgers if each.copies[0] not in addresses):
                doomed = [each for each in old if each in addresses and stored.storage(tree, each[0])[1] != "backups"]
                if doomed and stored.storage(tree, live[0])[1] == "archive":
                    copy = self.ledger_at(tree, live)
                    if not copy or (copy.damaged and not copy.is_checked):
                        self._world.fail("P7", f"{doomed[0]} of {log.name} is given up for {live}, which is damaged")

    def _check_all_is_back(self, tree, migration_id):
        for topic, record in stored.topic_locations(tree).items():
            if (record["stay"], record["migration"]) == ("away", migration_id):
                self._world.fail("P6", f"migration {migration_id} says that it is rolled back, but {topic} is not back")

    def _check_ledger_lists(self, tree):
        registered = stored.storages(tree)
        for log in (log for log in self.logs_on(tree) if log.is_served):
            if (ids := [ledger.id for ledger in log.ledgers]) != sorted(set(ids)):
                self._world.fail("P3", f"{log.name} on {tree.name} lists its ledgers out of order: {ids}")
            for ledger in log.ledgers:
                if ledger.copies[0][0] not in registered:
                    self._world.fail(
                        "P7", f"{log.name} on {tree.name} lists {ledger.copies[0]}, on unregistered storage"
                    )

    def _note_holdings(self, discard):
        tree = self._world.trees[discard.cluster]
        namespace = discard.scope if discard.scope in self._namespaces else namespace_of(discard.scope)
        for log in stored.logs_in(tree, namespace):
            if discard.covers(log.name) and log.is_served:
                discard.served |= {base_of(log.name)} if log.is_writable else set()
                for listed in filter(None, (*log.ledgers, log.compacted)):
                    for address in listed.copies if discard.ledger_id in (None, listed.id) else ():
                        contents = self._contents.get(self.ledger_at(tree, address), ())
                        discard.held.update(number for found in contents for number, _ in found)

    def applies(self, message, holder):
        (region, name), log = holder, message.log
        namespace = self._namespaces[namespace_of(log)]
        if is_rehearsal(message.region):
            return False
        if region != message.region and not (namespace.is_replicated and not self.is_waived(log, "replication")):
            return False
        if region == WEST and self.is_waived(log, WEST):
            return False
        if name == HISTORY:
            return namespace.keeps_history and not self.is_waived(log, "history")
        if name == COMPACTED:
            return region == message.region and namespace.compaction_bytes and not self.is_waived(log, "compaction")
        return not self.is_waived(log, "backlog")

    def _check_id(self, message, region, message_id):
        if (first := message.ids.setdefault(region, message_id)) == message_id:
            return
        is_protected = self._world.topology.deduplicates and not self.is_waived(message.log, "deduplication")
        if self._may_be_recreated(message.log) or self.is_waived(message.log, "marks"):
            return
        if is_protected or not self.has_had_faults or (message.sends == 1 and region == message.region):
            self._world.fail("P2", f"{message} has two ids in {region}: {first} and {message_id}")

    def _may_be_recreated(self, log):
        is_being_deleted = any(each.deletes and not each.holder and each.covers(log) for each in self.discards)
        return is_being_deleted or self.is_waived(log, "ids")

    def _may_be_rewound(self, log, since):
        scopes = (base_of(log), namespace_of(log))
        is_under_way = any(scope in self._rewinding for scope in scopes) or any(
            each.deletes and each.covers(log) for each in self.discards
        )
        return is_under_way or self._last_change(log) >= since or self.is_waived(log, "acks")

    def _last_change(self, log):
        return max(self._changed_at[base_of(log)], self._changed_at[namespace_of(log)])
