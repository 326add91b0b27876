"""Clusters of real brokers in one process, and the means to start, stop, pause and kill them."""

import asyncio
import hashlib
import math
import random
import traceback
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from tests.simulation.loop import PROCESS, Process, VirtualLoop
from tests.simulation.model import Model
from tests.simulation.names import SPARE, is_rehearsal
from tests.simulation.network import Network
from tests.simulation.object_stores import Bucket, ObjectClient, watch_reads
from tests.simulation.stores import CopyRunner, Disks, Session, StorageClient, Tree
from turnout.cluster.backend_interface import Backends
from turnout.cluster.membership import BrokerInfo, BrokerRef
from turnout.config.settings import Settings
from turnout.errors import StorageError, TurnoutError
from turnout.model.archives import ArchiveKind
from turnout.server.node import AdvertisedAddresses, Node
from turnout.storage.archive.store import open_archive

FAMILY = ("blue", "green", "red")
"""The clusters between which topics migrate. Clients begin at the first."""
REGION = "west"
STORAGES_PER_CLUSTER = 3
BUCKETS = ("cold", "vault")
_GRACE_S = 30


@dataclass(frozen=True)
class Namespace:
    name: str
    topics: dict[str, int]
    """The number of partitions of each that exists at the start."""
    keeps_history: bool = False
    compaction_bytes: int = 0
    is_replicated: bool = False


@dataclass(frozen=True)
class Topology:
    namespaces: tuple[Namespace, ...]
    brokers: dict[str, int] = field(default_factory=lambda: {"blue": 2, "green": 2, "red": 2, REGION: 1})
    shares_configuration: bool = False
    deduplicates: bool = True
    entries_per_ledger: int = 5
    lease_s: float = 3.0
    lease_ends_with_process: bool = True
    """As on SQLite. On ZooKeeper a dead broker's lease runs out."""
    spark_start_s: float = 0.2
    window_s: float = 3600.0
    offload_check_s: float = 10.0


class Failure(Exception):
    """A promise was broken."""

    def __init__(self, promise, what):
        super().__init__(f"{promise}: {what}")
        self.promise = promise


class Broker:
    """A machine, on which one broker process follows another."""

    def __init__(self, world, cluster, number):
        self.cluster, self.host = cluster, f"{cluster}-{number}"
        self.id = f"{self.host}:8080"
        self.process = self._exits = None
        self._world = world
        self._lives = 0

    @property
    def is_alive(self):
        return bool(self.process and self.process.is_alive)

    @property
    def is_listening(self):
        return self.is_alive and self._world.network.hosts.get(self.host, (None,))[0] is self.process

    def start(self):
        if not self.is_alive and self.cluster in self._world.living_clusters:
            self._lives += 1
            self.process = Process(self._world.loop, self.host, f"{self._world.seed} {self.host} {self._lives}")
            self.process.spawn(self._boot(self.process))

    def terminate(self):
        """As a supervisor does: SIGTERM, and then SIGKILL if storage that hangs keeps the broker from stopping."""

        async def stop(process, exits):
            await exits.aclose()
            self._world.kill(process)

        if self.is_listening and (exits := self._exits):
            self._exits = None
            self.process.spawn(stop(self.process, exits))
            self._world.outside.call_at(self._world.loop.now + _GRACE_S, partial(self._world.kill, self.process))

    async def _boot(self, process):
        world, exits = self._world, AsyncExitStack()
        me = BrokerInfo(BrokerRef(self.id, ""), f"pulsar://{self.host}:6650", f"http://{self.id}")
        backends = Backends(
            *(world.open_metadata, world.open_storage, world.network.connect, world.network),
            *(CopyRunner(world), world.open_objects),
        )
        addresses = AdvertisedAddresses(self.host, me, world.urls(self.cluster))
        try:
            node = await Node.start(world.settings(self.cluster), backends, addresses, exits, update_urls=False)
        except TurnoutError as error:
            world.note(f"{self.host} cannot start: {error}")
            world.kill(process)
        else:
            world.network.hosts[self.host], self._exits = (process, node), exits


class World:
    def __init__(self, seed, topology):
        self.seed, self.topology = seed, topology
        self.failure = None
        self.timeline = []
        self.loop = VirtualLoop(self._crashed)
        self.outside = Process(self.loop, "outside", seed)
        """The operator and the clients."""
        self.network = Network(self.loop, random.Random(f"{seed} network"), self.trace)
        self.model = Model(self)
        self.trees = {name: Tree(self, name) for name in (*topology.brokers, "configuration")}
        self.storages = {
            name: Disks(self, name)
            for name in (f"{cluster}-{n}" for cluster in topology.brokers for n in range(STORAGES_PER_CLUSTER))
        }
        self.buckets = {each.url: each for each in (Bucket(self, name) for name in BUCKETS)}
        self.jobs = {}
        """By its process, each run of `turnout pipeline`."""
        self.luck = random.Random(f"{seed} luck")
        self.brokers = [Broker(self, name, n) for name, count in topology.brokers.items() for n in range(count)]
        self.family = [name for name in FAMILY if name in topology.brokers]
        self.dead_clusters = set()
        self.dead_storage = None
        self.copy_jobs_to_kill = 0
        self.fate_of_request = lambda process, tree, operations: None
        """May say of a request to metadata: `lost`, `lost reply`, `dies before` or `dies after`."""
        self.fate_of_object = lambda process, bucket, verb, key: None
        """May say the last three of a write or a deletion in an object store."""
        self.restart_s = 1.0
        self.faults_stopped_at = math.inf
        self.network.on_contact = self._check_contact
        self._names = {}
        """The spare clusters, each with the name that it has for itself."""
        self._hash = hashlib.sha256()

    @property
    def trace_hash(self):
        return self._hash.hexdigest()[:16]

    @property
    def living_clusters(self):
        return list(dict.fromkeys(each.cluster for each in self.brokers if each.cluster not in self.dead_clusters))

    @property
    def has_migrated(self):
        return any(self.trees[name].children("/turnout/migrations") for name in self.family)

    def is_running(self, verb):
        """Whether a run of `turnout pipeline` is doing that."""
        return any(job.verb == verb and job.is_running for job in self.jobs.values())

    def trace(self, *facts):
        self._hash.update(repr((self.loop.now, facts)).encode())

    def note(self, text):
        self.timeline.append(f"{self.loop.now:8.3f}  {text}")

    def fail(self, promise, what):
        """Ends the run at the first broken promise."""
        if not self.loop.is_stopped:
            self.failure, self.loop.is_stopped = Failure(promise, what), True
            self.note(f"FAILED {self.failure}")

    def brokers_of(self, cluster):
        return [broker for broker in self.brokers if broker.cluster == cluster]

    def cluster_of(self, process):
        """None unless it is a broker's."""
        return next((each.cluster for each in self.brokers if process and each.host == process.name), None)

    def configuration_of(self, cluster):
        is_shared = self.topology.shares_configuration and not is_rehearsal(cluster)
        return self.trees["configuration" if is_shared else cluster]

    def add_spare(self, own_name=None):
        """Starts an empty cluster of one broker, which may call itself as another does."""
        name = f"{SPARE}{len(self._names)}"
        self._names[name] = own_name or name
        self.trees[name], self.storages[f"{name}-0"] = Tree(self, name), Disks(self, f"{name}-0")
        self.brokers.append(broker := Broker(self, name, 0))
        broker.start()
        return name

    def remove_spare(self, name):
        self.kill((broker := self.brokers_of(name)[0]).process)
        self.brokers.remove(broker)

    def wipe(self, cluster):
        """Its brokers must be dead. They find a new metadata store, and new storage clusters."""
        self.trees[cluster] = Tree(self, cluster)
        for name in (f"{cluster}-{n}" for n in range(STORAGES_PER_CLUSTER)):
            self.storages[name] = Disks(self, name, f"{self.storages[name].identity}-anew")
        for bucket in self.buckets.values():
            self.model.given_up |= {(bucket, key[1]) for key, writer in bucket.writers.items() if writer == cluster}

    def urls(self, cluster):
        hosts = [broker.host for broker in self.brokers_of(cluster)]
        return {
            "serviceUrl": "http://" + ",".join(f"{host}:8080" for host in hosts),
            "brokerServiceUrl": "pulsar://" + ",".join(f"{host}:6650" for host in hosts),
        }

    def settings(self, cluster):
        topology = self.topology
        return Settings(
            cluster_name=self._names.get(cluster, cluster),
            bind_address="0.0.0.0",
            metadata_url=f"memory:{cluster}",
            configuration_url="memory:configuration" if self.configuration_of(cluster).name != cluster else "",
            storage_uri=f"memory://{cluster}-0",
            lease_ms=int(topology.lease_s * 1000),
            deduplication=topology.deduplicates,
            max_entries_per_ledger=topology.entries_per_ledger,
            min_rollover_minutes=0,
            rollback_window_hours=topology.window_s / 3600,
            offload_check_s=topology.offload_check_s,
            default_bundles=2,
            schema_strategy="ALWAYS_COMPATIBLE",
            compaction_check_s=7,
            expiry_check_minutes=0.2,
            inactive_check_s=20,
            abandoned_storage_timeout_ms=1000,
            force_namespace_deletion=True,
            force_tenant_deletion=True,
        )

    async def open_metadata(self, url, lease_s):
        return Session(self, self.trees[url.removeprefix("memory:")])

    async def open_objects(self, url, *, may_create=False):
        if url not in self.buckets:
            raise StorageError(f"there is no bucket at {url}")
        return ObjectClient(self, self.buckets[url])

    async def open_storage(self, uri, *, may_create=False, identity=None, is_spark=False):
        if ArchiveKind.of(identity):
            storage = await open_archive(self.open_objects, uri, identity, may_change_backups=may_create)
            return watch_reads(self, self.buckets[uri], storage, self.outside if is_spark else PROCESS.get())
        if not (disks := self.storages.get(uri.removeprefix("memory://"))):
            raise StorageError(f"there is no storage cluster at {uri}")
        client = StorageClient(self, disks, self.outside if is_spark else PROCESS.get())
        await client.next_id()
        if identity not in (None, disks.identity):
            raise StorageError(f"{uri} holds storage cluster {disks.identity}, not the registered {identity}")
        return client

    def sessions_of(self, process):
        return [each for tree in self.trees.values() for each in tree.sessions if each.process is process]

    def kill(self, process):
        """Its machine starts another after `restart_s`, as a supervisor would."""

        def end_leases():
            for session in self.sessions_of(process):
                session.tree.sessions.remove(session)
                session.expire()

        if process.is_alive:
            process.kill()
            now = self.loop.now
            self.outside.call_at(
                now + (0.02 if self.topology.lease_ends_with_process else self.topology.lease_s), end_leases
            )
            for broker in (each for each in self.brokers if each.host == process.name):
                self.outside.call_at(now + self.restart_s, broker.start)

    async def pause(self, process, seconds):
        process.pause()
        await asyncio.sleep(min(seconds, self.topology.lease_s))
        if seconds > self.topology.lease_s:
            for session in self.sessions_of(process):
                session.expire()
            await asyncio.sleep(seconds - self.topology.lease_s)
        process.resume()

    async def until(self, condition, seconds, interval_s=0.1):
        """Returns whether the condition came true in time."""
        deadline = self.loop.now + seconds
        while not condition():
            if self.loop.now >= deadline:
                return False
            await asyncio.sleep(interval_s)
        return True

    def _check_contact(self, process, host):
        if is_rehearsal(process.name) and host != process.name:
            self.fail("P7", f"{process.name}, where a restore is only rehearsed, has turned to {host}")

    def _crashed(self, error):
        self.fail("crash", "".join(traceback.format_exception(error)))
