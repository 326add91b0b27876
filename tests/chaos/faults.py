"""The faults. Each lasts a few seconds, and is over when it returns."""

import os
import signal
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.chaos.world import folder_of, jobs_of, label, synced_bytes
from turnout.client.admin import AdminClient, AdminError
from turnout.testing.broker_process import BrokerFailed

LEASE_S = 3
_HEARTBEAT_BYTES = 64
"""A heartbeat overwrites its file, which a full disk allows."""


def kill(world, chance):
    broker = chance.choice(_all_running(world))
    with _lasting(world, f"kill -9 {label(broker)}"):
        broker.kill()
        world.sleep(chance.uniform(0, 2))
        world.revive([broker])


def kill_copy_jobs(world, chance):
    for broker in world.brokers:
        for job in jobs_of(broker):
            world.note(f"kill -9 the copy job of {label(broker)}")
            with suppress(psutil.NoSuchProcess):
                job.send_signal(signal.SIGKILL)


def power_cut(world, chance):
    _all_running(world)
    with _lasting(world, "power cut"):
        with _switched_on("slow", world.brokers):  # Else hardly any write would be caught before its sync.
            world.sleep(chance.uniform(0.1, 0.5))
            world.note(f"{world.cut_power(chance)} bytes had not been synced")
        world.revive(world.brokers)


def pause(world, chance, topics):
    """Freezes an owner until another broker has its topic. It wakes with sends in hand, and hears the news late."""
    _all_running(world)
    topic, cluster, owner = _some_owner(world, chance, topics)
    other = AdminClient(next(each for each in cluster.brokers if each is not owner).admin_url, timeout_s=2)
    with _lasting(world, f"pause {label(owner)}, which owns {topic}"), _switched_on("deaf", [owner]):
        owner.pause()
        try:
            # In vain if it froze inside a SQLite transaction, which stalls the others.
            with suppress(TimeoutError):
                world.until("its lease to end", lambda: owner.id not in other.get("/brokers"), 3 * LEASE_S)
                world.until("another owner", lambda: other.get(f"/persistent/{topic}/stats"), LEASE_S)
                world.note(f"{topic} has another owner")
        finally:
            owner.resume()
        world.sleep(0.7)


def lose_replies(world, chance):
    cluster = chance.choice(world.clusters)
    with _lasting(world, f"{cluster.name} loses replies to metadata writes"), _switched_on("lossy", cluster.brokers):
        world.sleep(chance.uniform(2, 5))


def fill_disk(world, chance):
    cluster = chance.choice(world.clusters)
    with _lasting(world, f"{cluster.name}'s disk is full"):
        try:
            _limit_files(cluster, _HEARTBEAT_BYTES)
            world.sleep(chance.uniform(0.5, 3))
        finally:
            _limit_files(cluster, psutil.RLIM_INFINITY)


def flip_bits(world, chance):
    """The store has one copy of each entry, so the damage lasts until the operator restores the files."""
    files = [path for path in world.files("ledgers") if synced_bytes(path)]
    with _lasting(world, "flipped bits"), ExitStack() as restore:
        for path in chance.sample(files, (len(files) + 2) // 3):
            with suppress(FileNotFoundError):
                restore.enter_context(flipped(path, chance))
        world.sleep(chance.uniform(1, 4))


@contextmanager
def flipped(path, chance):
    with path.open("r+b") as file:
        at = chance.randrange(synced_bytes(file.fileno()) or os.fstat(file.fileno()).st_size)
        sound = os.pread(file.fileno(), 1, at)
        os.pwrite(file.fileno(), bytes([sound[0] ^ 1 << chance.randrange(8)]), at)
        try:
            yield
        finally:
            os.pwrite(file.fileno(), sound, at)


def cut_link(world, chance):
    one, other = chance.sample(world.clusters, 2)
    links = [one.links[other.name], other.links[one.name]]
    with _lasting(world, f"cut between {one.name} and {other.name}"), ExitStack() as healing:
        for link in links:
            healing.callback(link.heal)
            link.cut()
        world.sleep(chance.uniform(1, 5))


def one_way_link(world, chance):
    one, other = chance.sample(world.clusters, 2)
    with _lasting(world, f"{one.name} hears no reply from {other.name}"), ExitStack() as healing:
        healing.callback((link := one.links[other.name]).heal)
        healing.callback(link.cut)
        link.stall(only_replies=True)
        world.sleep(chance.uniform(1, 5))


def _all_running(world):
    if dead := [label(broker) for broker in world.brokers if not broker.running]:
        raise BrokerFailed(f"{dead[0]} has exited by itself")
    return world.brokers


def _some_owner(world, chance, topics):
    places = [(topic, cluster) for topic in topics for cluster in world.clusters if len(cluster.brokers) > 1]
    chance.shuffle(places)

    def find():
        for topic, cluster in places:
            with suppress(AdminError):
                stats = AdminClient(cluster.admin_url, timeout_s=5).get(f"/persistent/{topic}/stats")
                if stats["publishers"]:
                    return topic, cluster, next(each for each in cluster.brokers if each.id == stats["ownerBroker"])
        return None

    return world.until("a topic with a producer", find)


def _limit_files(cluster, size_bytes):
    for broker in cluster.brokers:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(broker.pid).rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))
        for job in jobs_of(broker):
            with suppress(psutil.NoSuchProcess):
                job.rlimit(psutil.RLIMIT_FSIZE, (size_bytes, psutil.RLIM_INFINITY))


@contextmanager
def _switched_on(fault, brokers):
    with ExitStack() as off:
        for switch in (folder_of(broker) / fault for broker in brokers):
            switch.touch()
            off.callback(switch.unlink)
        yield


@contextmanager
def _lasting(world, what):
    world.note(f"FAULT {what}")
    yield
    world.note(f"over: {what}")
