"""A real Prometheus watches real brokers, with the shipped expressions. Each alert's fault is provoked."""

import shutil
import threading
from contextlib import closing, contextmanager, suppress

import pytest
import yaml

from tests.docs.pages import ROOT as REPOSITORY
from tests.docs.pages import blocks
from tests.monitoring.prometheus import LONGEST_S, RULES, job_for, promtool, scraping
from tests.moves.switch.sites import FileSite
from tests.support import failpoints
from tests.support.archiving import register_archive, settings_for
from tests.support.credentials import SampleCredentials
from tests.support.jvm.zookeeper import ZooKeeper
from tests.support.messaging import numbers, path, publish, receive, subscribe
from tests.support.object_stores import Folder
from tests.support.peer import Peer
from tests.support.refusals import refusal
from tests.support.switching import ROOT, SMALL_LEDGERS, addresses, ledgers, produce, read_all, register, run, settle
from turnout import __version__
from turnout.cluster import paths
from turnout.testing import clusters, standalone, traffic
from turnout.testing.operations import metric, owners_of, start, transfer

pytestmark = [pytest.mark.compat, pytest.mark.timeout(600)]
HOW_TO = REPOSITORY / "docs" / "how-to" / "monitoring.md"
NO_CACHE = {"managedLedgerCacheSizeMB": 0}
PAYLOADS = [b"%d" % number for number in range(70)]


@contextmanager
def repeating(step):
    """Runs `step(wait)` again and again in a thread. `wait(seconds)` returns early when the block ends."""
    over = threading.Event()

    def repeat():
        while not over.is_set():
            step(over.wait)

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_promtool_accepts_the_rules_and_says_what_the_manual_shows():
    checked = promtool("check", "rules", RULES)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    (shown,) = blocks(HOW_TO, "console")
    assert checked.stdout.replace(str(RULES), RULES.name).strip() == shown.partition("\n")[2].strip()


def test_promtool_objects_only_to_names_that_pulsar_has_chosen():
    with standalone() as cluster:
        subscribe(client := cluster.client(), topic := 'persistent://public/default/a "b" \\ {c}', name='x",y="z')
        publish(client, topic, "a")
        checked = promtool("check", "metrics", given=cluster.admin.exchange("GET", "/metrics")[1].decode())
    assert "pulsar_storage_write_latency_sum" in checked.stderr, "it has read to the end"
    assert [line for line in checked.stderr.splitlines() if not line.startswith("pulsar_")] == []


def test_the_manual_s_scrape_job_reads_a_broker_that_asks_for_a_token(tmp_path):
    vault = SampleCredentials(tmp_path / "vault")
    config, login = map(yaml.safe_load, blocks(HOW_TO, "yaml"))
    job = config["scrape_configs"][0] | login
    with standalone(settings=vault.tokens) as cluster:
        job["static_configs"][0]["targets"] = [cluster.brokers[0].id]
        job["authorization"]["credentials_file"] = vault.write(vault.token(vault.tokens["superUserRoles"]))
        with scraping(tmp_path / "prometheus", job) as prometheus:
            assert [labels["version"] for labels, _ in prometheus.query("pulsar_version_info")] == [__version__]


def test_no_alert_fires_while_healthy_clusters_replicate_and_move_their_topics(watch):
    with clusters(brokers=2, linked=True, settings=SMALL_LEDGERS) as both:
        blue, prometheus = both[0], watch(*both)
        both.replicate("public/default")
        with traffic(blue, "orders", rate=50) as history:
            for _ in range(4):
                prometheus.wait_for_scrapes(LONGEST_S // 2)
                transfer(blue, "orders", next(it for it in blue.brokers if it not in owners_of(blue, "orders")))
                produce(blue, "brief", PAYLOADS)
                blue.admin.delete(path("brief"), force=True)
            prometheus.wait_for_scrapes(3)
        assert history.anomalies() == []
        assert prometheus.ever_fired() == set()


def test_a_broker_that_is_starved_and_then_dies(watch):
    def starve(wait):
        broker.pause()
        wait(0.4)
        broker.resume()
        wait(0.1)

    with standalone() as cluster:
        prometheus, (broker,) = watch(cluster), cluster.brokers
        with repeating(starve), prometheus.expecting("TurnoutEventLoopLagging"):
            pass
        prometheus.wait_until_resolved("TurnoutEventLoopLagging", "TurnoutBrokerDown")
        with prometheus.expecting("TurnoutBrokerDown") as summaries:
            broker.kill()
        assert broker.id in summaries["TurnoutBrokerDown"]
        broker.start()
        prometheus.wait_until_resolved("TurnoutBrokerDown")


def test_a_scrape_job_of_another_name(tmp_path):
    with (
        standalone() as cluster,
        scraping(tmp_path / "prometheus", job_for(cluster) | {"job_name": "mq"}) as prometheus,
        prometheus.expecting("TurnoutNoBrokers"),
    ):
        assert [value for _, value in prometheus.query("up")] == [1]


@pytest.mark.jvm
def test_zookeeper_freezes_and_the_broker_goes_on_answering(watch, tmp_path):
    with ZooKeeper(tmp_path / "zookeeper") as zookeeper:
        settings = {"metadataStoreUrl": zookeeper.fresh_url(), "metadataStoreSessionTimeoutMillis": 6000}
        with standalone(settings=settings) as cluster:
            prometheus = watch(cluster)
            assert metric(cluster, "pulsar_metadata_store_ops_latency_ms_count", 'status="success",type="put"') > 0
            with prometheus.expecting("TurnoutBrokerNotReady", "TurnoutMetricsStale"):
                zookeeper.pause()
            zookeeper.resume()
            prometheus.wait_until_resolved("TurnoutBrokerNotReady", "TurnoutMetricsStale")


def test_a_disk_fails_and_later_hangs(watch, folders, faults):
    with standalone(settings=folders.settings) as cluster:
        prometheus, producer = watch(cluster), cluster.client().create_producer("orders", send_timeout_millis=0)
        cluster.admin.put(path("idle"))
        cluster.admin.put(f"{path('idle')}/unload")
        with prometheus.expecting("TurnoutWritesFailing", "TurnoutTopicsFailToLoad"):
            faults.begin("fail-default")
            producer.send_async(b"waits", None)
            assert "error" in refusal(cluster.admin.get, f"{path('idle')}/stats").reason
        faults.end("fail-default")
        producer.send(b"follows")
        prometheus.wait_until_resolved("TurnoutWritesFailing", "TurnoutTopicsFailToLoad")

        failures = metric(cluster, "turnout_write_failures_total")
        with prometheus.expecting("TurnoutWritesFailing"):
            faults.begin("hang-default")
            producer.send_async(b"waits", None)
        assert metric(cluster, "turnout_write_failures_total") == failures
        faults.end("hang-default")
        prometheus.wait_until_resolved("TurnoutWritesFailing")


def test_a_ledger_is_lost_with_no_switch_in_sight(watch, folders, faults):
    site = FileSite(folders, faults)
    with standalone(settings=site.settings | NO_CACHE) as cluster:
        prometheus = watch(cluster)
        produce(cluster, "orders", PAYLOADS)
        first = ledgers(cluster, "orders")[0]
        site.lose("default", first["storedLedgerId"])
        with prometheus.expecting("TurnoutDataUnreadable"):
            refusal(cluster.admin.get, f"{path('orders')}/ledger/{first['ledgerId']}/entry/0")
        assert metric(cluster, "turnout_read_failures_total") == 1, "one failure was enough"
        prometheus.wait_until_resolved("TurnoutDataUnreadable", "TurnoutLedgersFailed")
        with prometheus.expecting("TurnoutDataUnreadable", "TurnoutLedgersFailed"):
            subscribe(cluster.client(), "orders", name="keep")


@pytest.mark.parametrize(
    ("by_topic", "named"), [(True, "persistent://public/default/orders"), (False, "public/default")]
)
def test_a_backlog_grows_and_then_only_stays_large(watch, by_topic, named):
    with standalone(settings={"exposeTopicLevelMetricsInPrometheus": by_topic}) as cluster:
        prometheus, client = watch(cluster), cluster.client()
        subscribe(client, "orders").close()
        with (
            repeating(lambda wait: (publish(client, "orders", numbers(200)), wait(0.5))),
            prometheus.expecting("TurnoutBacklogGrowing") as summaries,
        ):
            pass
        assert f"of {named} keeps" in summaries["TurnoutBacklogGrowing"]
        prometheus.wait_until_resolved("TurnoutBacklogGrowing")


def test_a_client_does_not_read_and_a_region_is_cut_off(watch):
    with clusters(linked=True) as both:
        blue, prometheus = both[0], watch(*both)
        both.replicate("public/default")
        consumer = subscribe(both[1].client(), "orders")
        publish(blue.client(), "orders", "a")
        receive(consumer, 1)
        with closing(Peer(blue.service_url)) as deaf:
            deaf.socket.settimeout(2)
            with prometheus.expecting("TurnoutConnectionStuck", "TurnoutReplicatorDisconnected"):
                both.link("blue", "green").cut()
                with suppress(TimeoutError):
                    while True:
                        deaf.write(deaf.request("lookup", topic="/" * 70) * 1000)
        both.link("blue", "green").heal()
        prometheus.wait_until_resolved("TurnoutConnectionStuck", "TurnoutReplicatorDisconnected")


def test_a_broker_whose_disk_fails_takes_no_bundles(watch, folders, monkeypatch, tmp_path):
    with standalone(settings=folders.settings) as cluster:
        producer = cluster.client().create_producer("orders")
        failpoints.enable(monkeypatch, switch_faults=tmp_path)
        broken, prometheus = cluster.add_broker(), watch(cluster)
        (tmp_path / "fail-default").touch()
        with prometheus.expecting("TurnoutTransfersFailing"):
            for _ in range(3):
                refusal(transfer, cluster, "orders", broken)
        producer.send(b"still served")


def test_green_dies_during_a_migration(watch, breakpoints):
    with clusters() as (blue, green):
        prometheus = watch(blue)
        publish(blue.client(), "orders", "a")
        with prometheus.expecting("TurnoutMigrationStuck") as summaries:
            breakpoints.hold_after(paths.MIGRATIONS, '"MOVE"')
            migration = start(blue, green, mode="drain")
            breakpoints.wait_until_held()
            green.brokers[0].kill()
            breakpoints.release()
        assert f"{migration} is waiting in MOVE" in summaries["TurnoutMigrationStuck"]
        green.brokers[0].start()
        prometheus.wait_until_resolved("TurnoutMigrationStuck")


@pytest.mark.jvm
def test_a_switch_waits_for_a_broker_and_then_its_copy_job_hangs(watch, folders, faults, halfway, master):
    with standalone(settings=folders.settings | settings_for(master)) as cluster:
        prometheus, deaf = watch(cluster), f"deaf-{cluster.brokers[0].pid}"
        produce(cluster, "orders", PAYLOADS)
        register(cluster, "ssd", folders.uri("ssd"))
        with prometheus.expecting("TurnoutSwitchStuck"):
            faults.begin(deaf)
            faults.wait_until_reached(deaf)
            cluster.admin.post(f"{ROOT}/switch", {"target": "ssd", "advanceIds": True})
        faults.end(deaf)
        settle(cluster)
        with prometheus.expecting("TurnoutCopyStalled"):
            halfway.hold_in("BUILD")
            cluster.admin.post(f"{ROOT}/evacuate", {"source": "default"})
            halfway.wait_until_held("BUILD")
        halfway.release("BUILD")
        prometheus.wait_until_resolved("TurnoutSwitchStuck", "TurnoutCopyStalled")


@pytest.mark.jvm
def test_copies_go_bad_before_and_after_their_promotion(watch, folders, faults, master):
    site = FileSite(folders, faults)
    with standalone(settings=folders.settings | settings_for(master) | NO_CACHE) as cluster:
        prometheus, sent = watch(cluster), produce(cluster, "orders", PAYLOADS)
        damaged, lost_later, *_ = addresses(cluster, "orders")
        register(cluster, "ssd", folders.uri("ssd"))
        run(cluster, "switch", target="ssd", advanceIds=True)
        with prometheus.expecting("TurnoutLedgersFailed"):
            faults.begin("in-PROMOTE")
            cluster.admin.post(f"{ROOT}/evacuate", {"source": "default"})
            faults.wait_until_reached("in-PROMOTE")
            site.damage("ssd", damaged)
            faults.end("in-PROMOTE")
            settle(cluster)
        with prometheus.expecting("TurnoutCopyNotRepaired"):
            site.lose("ssd", lost_later)
            faults.begin("in-PROMOTE")
            assert read_all(cluster, "orders") == sent
        faults.end("in-PROMOTE")
        prometheus.wait_until_resolved("TurnoutCopyNotRepaired", "TurnoutLedgersFailed")
        assert "TurnoutDataUnreadable" not in prometheus.ever_fired(), "the old copy has served every read"


@pytest.mark.jvm
def test_an_archive_disappears(watch, master, tmp_path):
    with standalone(settings=settings_for(master)) as cluster:
        prometheus = watch(cluster)
        produce(cluster, "orders", PAYLOADS)
        register_archive(cluster, archive := Folder(tmp_path / "cold"))
        with prometheus.expecting("TurnoutOffloadFailing"):
            shutil.rmtree(archive.path)
            cluster.admin.put("/namespaces/public/default/offloadThreshold", 0)


@pytest.mark.jvm
def test_a_backup_lacks_a_topic_and_its_restore_lacks_an_object(watch, folders, faults, master, commands, tmp_path):
    site, vault = FileSite(folders, faults), Folder(tmp_path / "vault")
    with (
        standalone(settings=folders.settings | settings_for(master)) as old,
        standalone(settings=settings_for(master)) as new,
    ):
        prometheus = watch(old, new)
        for topic in ("sound", "damaged"):
            produce(old, topic, PAYLOADS)
        site.lose("default", ledgers(old, "damaged")[0]["storedLedgerId"])
        with prometheus.expecting("TurnoutBackupIncomplete", "TurnoutBackupTooOld"):
            assert "damaged" in commands.failure("backup", "--source", old.admin_url, "--to", vault.url)
        with prometheus.expecting("TurnoutRestoreStuck"):
            for key in [key for key in vault.sizes() if key.endswith("-0")]:
                vault.delete(key)
            only_sound = ("--scope", "persistent://public/default/sound")
            restore = ("restore", "--from", vault.url, "--target", new.admin_url, *only_sound, "--wait")
            assert "is missing" in commands.failure(*restore)
        old.admin.delete(path("damaged"), force=True)
        commands.result("backup", "--source", old.admin_url, "--to", vault.url, "--reread")
        prometheus.wait_until_resolved("TurnoutBackupIncomplete", "TurnoutBackupTooOld")
