"""The end of a run. Faults stop, the operator does what `status` says, and then every promise is called in."""

import asyncio
import random
import re
from contextlib import suppress

from tests.simulation import health, stored
from tests.simulation.archive_ending import ArchiveEnding
from tests.simulation.clients import DAY_S, EXCLUSIVE, SHARED, Client, Consumer, Producer, Reader, Refused
from tests.simulation.lost_storage import keep_leaving
from tests.simulation.names import COMPACTED, HISTORY, HOME, WEST
from tests.simulation.stored import base_of, namespace_of
from turnout.protocol.pb import wire_pb2 as wire

_MIGRATION_AT_REST = ("DONE", "CANCELLED", "ROLLED_BACK")
_BACKLOG_TO_CLEAR = re.compile(
    r"persistent://(\S+): (?:partition (\d+): )?[^']*subscription '(\w+)'[^']* clear that backlog"
)
_SWITCH_AT_REST = ("IDLE", "ROLLBACK_WINDOW", "DONE", "DONE_WITH_FAILURES")
_PATIENCE_S = 150
_STUCK_S = 8
"""An operator applies a cure when `status` has said the same for this long."""


class Ending:
    def __init__(self, stage):
        self._stage, self._admin, self._world, self._model = stage, stage.admin, stage.world, stage.world.model
        self._rng = random.Random(f"{stage.world.seed} ending")
        self._said_since = {}

    async def run(self):
        await self._heal()
        await (archives := ArchiveEnding(self._stage)).resume_restores()
        for cluster in self._clusters if self._world.dead_storage else ():
            self._world.outside.spawn(keep_leaving(self._stage, cluster))
        await self._bring_moves_to_rest()
        await self._check_topics_take_messages()
        await self._check_subscriptions(until_s=self._world.loop.wall_time() + 60)
        if any(message.due_s for message in self._model.messages):
            self._world.note("a day passes")
            self._world.loop.calendar_shift_s += DAY_S + 60
            await self._check_subscriptions(until_s=float("inf"))
        await self._check_readers()
        await self._check_schemas()
        await self._bring_moves_to_rest()
        await self._check_no_reservation_is_left()
        await archives.run()
        await health.check_nothing_is_left(self._stage, self._clusters)

    @property
    def _clusters(self):
        return [name for name in self._world.topology.brokers if name not in self._world.dead_clusters]

    async def _heal(self):
        world = self._world
        world.note("faults stop")
        world.faults_stopped_at = world.loop.now
        self._stage.mishaps.clear()
        world.copy_jobs_to_kill = 0
        for application in self._stage.stopped:
            application.start()
        for application in self._stage.applications:
            application.is_sending = False
            application.catch_up()
        for disks in world.storages.values():
            disks.recover()
        for bucket in world.buckets.values():
            bucket.outage = None
        await world.until(lambda: all(each.done() for each in self._stage.under_way), _PATIENCE_S)
        await world.until(lambda: not world.network.late_calls, _PATIENCE_S, 0.5)
        for ledger in (ledger for disks in world.storages.values() for ledger in disks.ledgers.values()):
            ledger.damaged.clear()
        for bucket in world.buckets.values():
            bucket.mend()
        brokers = [each for each in world.brokers if each.cluster in self._clusters]
        if not await world.until(lambda: all(each.is_listening and each.process.is_running for each in brokers), 90):
            world.fail("P6", f"{[each.host for each in brokers if not each.is_listening]} did not start")
        for namespace in self._stage.namespaces:
            for cluster in self._homes_first(namespace) if self._model.is_waived(namespace, "refusals") else ():
                tenant = namespace.partition("/")[0]
                await self._admin.call(cluster, "PUT", f"/tenants/{tenant}", {"allowedClusters": [cluster]})
                await self._admin.call(cluster, "PUT", f"/namespaces/{namespace}")

    def _homes_first(self, namespace):
        """On a shared configuration store a namespace belongs to the cluster that makes it, so the order counts."""
        homes = {self._world.family[0]} | {
            each["target"]["name"] for each in self._stage.migrations() if f"{namespace}/".startswith(each["scope"])
        }
        return sorted(self._world.family, key=lambda cluster: cluster not in homes)

    # P6: moves come to rest.

    async def _bring_moves_to_rest(self):
        deadline = self._world.loop.now + _PATIENCE_S
        while waiting := await self._moves_under_way():
            if self._world.loop.now > deadline:
                self._world.fail("P6", "these do not come to rest: " + "; ".join(text for _, _, text in waiting))
            for cluster, status, text in waiting:
                key = cluster, status.get("id"), re.sub(r"[\d,]+ (entry|entries|topics?)", "", text)
                if self._world.loop.now - self._said_since.setdefault(key, self._world.loop.now) >= _STUCK_S:
                    del self._said_since[key]
                    await self._cure(cluster, status, text)
            await asyncio.sleep(2)

    async def _check_no_reservation_is_left(self):
        """One would refuse the topic's next migration."""

        def left():
            excused = {
                each["id"]
                for each in self._stage.migrations()
                if each.get("isUnfinished") or each["phase"] not in _MIGRATION_AT_REST
            }
            return [
                f"{topic} stays reserved on {cluster} for migration {record['migration']}"
                for cluster in self._clusters
                for topic, record in stored.topic_locations(self._world.trees[cluster]).items()
                if record["stay"] == "expected" and record["migration"] not in excused
                if record["site"]["name"] in self._clusters
            ]

        if not await self._world.until(lambda: not left(), 10, 0.5):
            self._world.fail("P6", left()[0])

    async def _moves_under_way(self):
        waiting = []
        for cluster in self._clusters:
            status = await self._admin.get(cluster, "/bookie-clusters/status") or {"phase": "unknown"}
            if status["phase"] not in _SWITCH_AT_REST:
                waiting.append(
                    (cluster, status, f"the switch on {cluster} in {status['phase']}: {status.get('waitingFor')}")
                )
        for record in self._stage.migrations():
            if record["phase"] not in _MIGRATION_AT_REST and (cluster := record["source"]["name"]) in self._clusters:
                status = await self._admin.get(cluster, f"/migrations/{record['id']}") or record | {"topics": []}
                reasons = [f"{each['topic']}: {reason}" for each in status["topics"] for reason in each["waitingFor"]]
                text = (
                    f"migration {status['id']} on {cluster} in {status['phase']}: {status.get('waitingFor')} {reasons}"
                )
                waiting.append((cluster, status, text))
        return waiting

    async def _cure(self, cluster, status, text):
        """As the runbooks say. No cure is an excuse for losing a message."""
        if not (migration_id := status.get("id")):
            return
        stage, admin, path = self._stage, self._admin, f"/migrations/{migration_id}"
        if status["target"] in self._world.dead_clusters:
            await stage.force(cluster, migration_id, cluster=status["target"])
            await admin.call(cluster, "POST", f"{path}/cancel")
        for topic, index, name in _BACKLOG_TO_CLEAR.findall(text):
            log = f"{topic}-partition-{index}" if index else topic
            await admin.call(cluster, "POST", f"/persistent/{log}/subscription/{name}/skip_all")
        for name in re.findall(r"a consumer of subscription '(\w+)' has acked cumulatively", text):
            for application in stage.applications:
                application.set_away(name, True)
            await asyncio.sleep(_STUCK_S)
            for application in stage.applications:
                application.set_away(name, False)
        for name in re.findall(r"(?:subscription|reader) '([\w-]+)'", text):
            await stage.force(cluster, migration_id, subscription=name)
        for name in re.findall(r"cluster '(\w+)' to take|--cluster (\w+)", text):
            await stage.force(cluster, migration_id, cluster="".join(name))
        if "`turnout admin bookie-clusters retry` on that cluster" in text:
            await admin.call(status["target"], "POST", "/bookie-clusters/retry")
        if re.search(r"\bcancel\b", text):
            await admin.call(cluster, "POST", f"{path}/cancel")

    # P8: every topic is served, and new ones can be made.

    def _is_lost(self, log):
        """Whether a cluster that has died for good had, or was to have, the topic."""
        for dead in self._world.dead_clusters:
            for cluster in self._world.family:
                record = stored.topic_locations(self._world.trees[cluster]).get(base_of(log), {})
                is_gone = record.get("stay", "here") != "here" and record["site"]["name"] == dead
                if is_gone or stored.logs_of(self._world.trees[dead], base_of(log)):
                    return True
        return False

    def _has_gone_for_good(self, namespace):
        """Whether a migration ran to its end before its target died."""
        return any(
            each["phase"] != "CANCELLED"
            and {each["source"]["name"], each["target"]["name"]} & self._world.dead_clusters
            for each in self._stage.migrations()
        )

    async def _check_topics_take_messages(self):
        world, model = self._world, self._model
        new = [Producer(world, self._rng, world.family[0], f"{name}/last").start() for name in self._stage.namespaces]

        def unserved():
            producers = [*new, *(each for app in self._stage.applications for each in app.producers.values())]
            return [
                each
                for each in producers
                if each.pending
                and not (model.is_waived(each.log, "service") or model.is_waived(each.log, each.region))
                and not (self._is_lost(each.log) or self._has_gone_for_good(namespace_of(each.log)))
            ]

        for producer in (*new, *(each for app in self._stage.applications for each in app.producers.values())):
            producer.publish()
        if not await world.until(lambda: not unserved(), _PATIENCE_S, 0.3):
            stuck = unserved()[0]
            world.fail("P8", f"{stuck.log} in {stuck.region} takes no messages: {stuck.last_refusal}")

    # P1, P2 and P7: everyone gets what they are owed.

    def _entrances(self, region, log, *, for_readers=False):
        """Clients begin at blue. What a drain has left elsewhere is there for those who begin there.

        After a drain there and back the parts interleave, and a reader that goes on from one passes some of the next.
        """
        if region == WEST:
            return [WEST]
        drains = sum(each["mode"] == "drain" for each in self._stage.migrations())
        may_be_split = self._model.is_waived(log, "ids") or (for_readers and drains > 1)
        return [
            cluster
            for cluster in self._world.family
            for logs in [stored.logs_of(self._world.trees[cluster], base_of(log))]
            if cluster == self._world.family[0]
            or any(each.stage == "draining" or (may_be_split and each.is_served) for each in logs)
        ]

    def _debts(self, is_wanted):
        """By region, log and holder, the messages that are owed."""
        debts = {}
        for message in self._model.messages:
            for region, name in self._model.owed(message) if message.holders else ():
                if is_wanted(message, name):
                    debts.setdefault((region, message.log, name), []).append(message)
        lost = {log for log in {key[1] for key in debts} if self._is_lost(log)}
        return {key: messages for key, messages in debts.items() if key[1] not in lost}

    async def _check_subscriptions(self, until_s):
        def debts():
            return self._debts(lambda message, name: name not in (HISTORY, COMPACTED) and message.due_s < until_s)

        kinds = {each.name: each.kind for app in self._stage.applications for each in app.workload.subscriptions}
        started, deadline = {}, self._world.loop.now + _PATIENCE_S
        await self._world.until(lambda: not debts(), 3, 0.5)
        while (owed := debts()) and self._world.loop.now < deadline:
            for region, log, name in owed:
                for cluster in self._entrances(region, log):
                    if (key := (cluster, log, name)) not in started:
                        kind = kinds.get(name, SHARED if self._rng.random() < 0.5 else EXCLUSIVE)
                        kinds[name] = kind
                        started[key] = Consumer(
                            self._world, self._rng, cluster, log, name, kind, may_create=False
                        ).start()
            await asyncio.sleep(1)
        for (region, log, name), messages in owed.items():
            refusals = {each.last_refusal for key, each in started.items() if key[1:] == (log, name)} - {None}
            self._world.fail(
                "P2", f"{name!r} in {region} never got {messages[0]}, nor {len(messages) - 1} more {sorted(refusals)}"
            )
        for consumer in started.values():
            consumer.stop()

    async def _check_readers(self):
        def unread():
            for (region, log, name), messages in debts.items():
                seen = {message for reader in readers[region, log, name] for message in reader.received}
                newest = {message.key: message for message in sorted(seen, key=lambda message: message.number)}
                for message in messages:
                    if name == HISTORY:
                        is_right = message in seen
                    elif found := newest.get(message.key):
                        is_right = found.number >= message.number or (found.is_tombstone and message.is_tombstone)
                    else:
                        is_right = message.is_tombstone
                    if not is_right:
                        yield f"a reader of {name} in {region} does not get {message}"

        def is_wanted(message, name):
            """A TTL also moves a reader's cursor, as in Pulsar. What is stored is still checked at each deletion."""
            return name in (HISTORY, COMPACTED) and not self._model.is_waived(message.log, "backlog")

        debts = self._debts(is_wanted)
        readers = {
            (region, log, name): [
                Reader(self._world, self._rng, cluster, log, compacted=name == COMPACTED).start()
                for cluster in self._entrances(region, log, for_readers=True)
            ]
            for region, log, name in debts
        }
        await asyncio.sleep(1)
        if not await self._world.until(lambda: not any(unread()), _PATIENCE_S, 1):
            self._world.fail("P7", next(unread()))
        for reader in (each for some in readers.values() for each in some):
            reader.stop()

    async def _check_schemas(self):
        """A version's number means the same schema wherever the topic is."""
        used = {
            (each.log, *each.schema)
            for each in self._model.messages
            if each.schema and each.is_confirmed and each.region == HOME
        }
        for log, version, definition in sorted(used):
            if not (self._model.is_waived(log, "schemas") or self._is_lost(log)):
                client, found = Client(self._world, self._rng, self._world.family[0], log), None
                with suppress(Refused):
                    request = wire.GetSchema(topic=f"persistent://{log}", version=version)
                    found = (await client.query(get_schema=request)).schema.data
                if found != definition:
                    self._world.fail("P7", f"schema version {version.hex()} of {log} is {found}, and was {definition}")
