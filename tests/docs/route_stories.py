"""Calls of each of Turnout's own routes on real clusters, of which the manual shows the requests and responses."""

import subprocess
import sys
from contextlib import ExitStack

from tests.docs.recording_proxy import recording
from tests.support import switching
from tests.support.joined_site import JoinedSite
from tests.support.jvm.bookies import BookieCluster
from tests.support.jvm.zookeeper import ZooKeeper
from turnout.testing import clusters, operations, standalone, wait_until

STORAGE = switching.ROOT
TOPIC = "/persistent/public/default/orders"


class Recorder(ExitStack):
    """Collects the exchanges, and the names by which the manual calls this run's addresses and folders."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.exchanges, self.names = folder, {}, {str(folder): "/srv"}

    def watch(self, cluster, host):
        """Returns a client whose calls are recorded."""
        self.names[str(cluster.data_dir)] = "/var/lib/turnout"
        for number, broker in enumerate(cluster.brokers):
            self.name(broker, f"{host}-{number + 1}" if len(cluster.brokers) > 1 else host)
        admin = self.enter_context(recording(cluster.admin_url, self.exchanges))
        self.names[admin.admin_url] = f"http://{host}:8080"
        return admin

    def name(self, broker, host):
        self.names[broker.admin_url.partition("://")[2]] = f"{host}:8080"
        self.names[broker.service_url.partition("://")[2]] = f"{host}:6650"


def _fill(cluster, topic="orders"):
    switching.produce(cluster, topic, [bytes(100)] * 20)


def brokers(recorder):
    with standalone(brokers=2) as cluster:
        admin, (first, second) = recorder.watch(cluster, "broker"), cluster.brokers
        admin.post(f"/brokers/{second.id}/drain")
        _fill(cluster)
        admin.get(f"/brokers/{first.id}/stats")
        admin.post(f"/brokers/{second.id}/undrain")
        admin.get("/brokers/balance-plan")
        second.kill()
        wait_until(lambda: first.admin.get("/health")["findings"])
        wait_until(lambda: first.admin.get("/brokers") == [first.id])
        admin.post(f"/brokers/{second.id}/forget")


def health(recorder):
    with clusters() as (blue, green):
        admin, _ = recorder.watch(blue, "blue"), recorder.watch(green, "green")
        _fill(blue)
        blue.client().create_producer("orders", producer_name="shop").send(b"two coffees", partition_key="alice")
        for path in ("caller", "brokers", "topics", "subscriptions"):
            admin.get(f"/overview/{path}")
        admin.get("/overview/storage", fresh=True)
        wait_until(lambda: admin.get(f"/overview{TOPIC}")["history"]["samples"])
        admin.get(f"/overview{TOPIC}/messages", count=1)
        operations.reach(blue, migration := operations.start(blue, green, "public/default", "drain"), "DRAIN")
        wait_until(lambda: admin.get("/health")["findings"], 180)
        for path in ("moves", f"moves/{migration}", "clusters"):
            admin.get(f"/overview/{path}")


def storage(recorder):
    with standalone(settings=switching.SMALL_LEDGERS) as cluster:
        admin = recorder.watch(cluster, "broker")
        _fill(cluster)
        admin.post(f"{STORAGE}/ssd", {"metadataServiceUri": f"file://{recorder.folder}/ssd"})
        admin.get(f"{STORAGE}/precheck/ssd")
        switching.run(cluster, "switch", target="ssd", advanceIds=True)
        admin.post(f"{STORAGE}/rollback")
        switching.settle(cluster)
        admin.post(f"{STORAGE}/switch", {"target": "ssd", "advanceIds": True})
        switching.settle(cluster)
        admin.post(f"{STORAGE}/evacuate", {"source": "default", "maxBytesPerSecond": 50_000_000})
        admin.post(f"{STORAGE}/cancel")
        switching.settle(cluster)
        switching.run(cluster, "evacuate", source="default")
        for path in (STORAGE, f"{STORAGE}/ssd", f"{STORAGE}/status", f"{STORAGE}/cleanup-targets"):
            admin.get(path)
        admin.get(f"{TOPIC}/storedLedgers")
        admin.post(f"{STORAGE}/cleanup", {"force": True})
        admin.delete(f"{STORAGE}/default")
        admin.post(f"{STORAGE}/ssd/hand-over")


def lost_ledger(recorder):
    with standalone(settings=switching.SMALL_LEDGERS) as cluster:
        admin = recorder.watch(cluster, "broker")
        _fill(cluster)
        switching.register(cluster, "ssd", f"file://{recorder.folder}/nvme")
        switching.run(cluster, "switch", target="ssd", advanceIds=True)
        lost = min(switching.addresses(cluster, "orders"))
        (cluster.data_dir / "ledgers" / "ledgers" / str(lost)).unlink()
        cluster.restart()
        cluster.admin.post(f"{STORAGE}/evacuate", {"source": "default"})
        switching.settle(cluster)
        admin.post(f"{STORAGE}/retry")
        switching.settle(cluster)
        admin.post(f"{STORAGE}/skip", {"topic": "persistent://public/default/orders", "ledgerId": lost})


def migrations(recorder):
    with clusters() as (blue, green):
        admin, _ = recorder.watch(blue, "blue"), recorder.watch(green, "green")
        _fill(blue)
        drain = {"targetAdminUrl": green.admin_url, "mode": "drain", "scope": "public/default"}
        migration = admin.post("/migrations", drain)["id"]
        operations.reach(blue, migration, "DRAIN")
        wait_until(lambda: admin.get(f"/migrations/{migration}")["topics"][0]["waitingFor"])
        admin.get("/migrations")
        admin.get("/namespaces/public/default/migration")
        admin.post(f"/migrations/{migration}/force", {"subscription": "keep"})
        operations.reach(blue, migration)
        admin.post(f"/migrations/{migration}/rollback")
    with clusters() as (blue, green):
        admin, _ = recorder.watch(blue, "blue"), recorder.watch(green, "green")
        for number in range(20):  # Enough that the migration is not over before it is cancelled.
            blue.admin.put(f"{TOPIC}-{number}/partitions", 5)
        admin.post(f"/migrations/{operations.start(blue, green, 'public/default')}/cancel")


def backups(recorder):
    def pipeline(*words, status=0):
        done = subprocess.run([sys.executable, "-m", "turnout", "pipeline", *words], capture_output=True, check=False)
        assert done.returncode == status, done.stderr

    location = f"file://{recorder.folder}/backups"
    with clusters(names=("old", "new", "third")) as (old, new, third):
        admin = recorder.watch(old, "old")
        _fill(old)
        pipeline("backup", "--source", admin.admin_url, "--to", location)
        admin.get("/backups")
        admin.delete("/backups", location=location)
        # A schema that is in the way stops this restore short.
        third.admin.post("/schemas/public/default/orders/schema", {"type": "STRING", "schema": "", "properties": {}})
        pipeline("restore", "--from", location, "--target", third.admin_url, status=1)
        recorder.watch(third, "new").delete("/backups/restore", location=location)
        status = recorder.exchanges["GET /admin/v2/backups"]
        pipeline("restore", "--from", location, "--target", recorder.watch(new, "new").admin_url)
        recorder.exchanges["GET /admin/v2/backups"] = status


def takeover(recorder):
    with (
        ZooKeeper(recorder.folder / "zookeeper") as zookeeper,
        BookieCluster(zookeeper, recorder.folder / "bookies", count=2) as bookies,
        JoinedSite(zookeeper, bookies, recorder.folder, brokers=1) as site,
    ):
        site.start_pulsar().admin.put(f"{TOPIC}/subscription/keep")
        recorder.name(pulsar := site.pulsars[0], "pulsar")
        with standalone() as green:
            source = {"sourceAdminUrl": pulsar.admin_url, "scope": "public/default"}
            recorder.watch(green, "green").post("/takeover/expect", source)
        admin, scope = recorder.watch(site.join(), "turnout"), {"scope": "public/default"}
        admin.post("/takeover/force", {"topic": "persistent://public/default/orders"})
        admin.post("/takeover", scope)
        site.wait_until_served_by("turnout", "public/default")
        admin.get("/takeover", **scope)
        admin.post("/takeover/give-back", scope)
        site.wait_until_served_by("pulsar", "public/default")
        site.take()
        site.stop_pulsar()
        admin.post("/takeover/finish")


STORIES = {
    "health": [health],
    "brokers": [brokers],
    "storage": [storage, lost_ledger],
    "migrations": [migrations],
    "backups": [backups],
    "takeover": [takeover],
}
"""By the page that shows their calls."""


def record(page, folder):
    with Recorder(folder) as recorder:
        for story in STORIES[page]:
            story(recorder)
    return recorder
