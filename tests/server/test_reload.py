"""SIGHUP makes a broker read its files again, however the broker was started, and never ends it."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pulsar
import pytest

from tests.support import switching
from tests.support.jvm.process import write_properties
from tests.support.reloading import CONFIG, NOT_RELOADED, RELOADED, hang_up, in_force, reload, set_dynamic
from tests.support.spark_processes import Process
from tests.support.supervised_brokers import SupervisedBrokers
from turnout.client.admin import AdminClient
from turnout.config.settings import Settings
from turnout.net.urls import local_url
from turnout.server import supervisor
from turnout.testing import standalone, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with standalone() as running:
        yield running
        assert "Traceback" not in running.brokers[0].log()


def is_blocking_hangups(pid):
    mask = re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) & 1 and "turnout" in psutil.Process(pid).cmdline()


def test_a_reload_applies_to_a_loaded_topic_and_names_what_needs_a_restart(cluster):
    (broker,), client, topic = cluster.brokers, cluster.client(), "orders"
    producer = client.create_producer(topic)
    secrets = {"brokerClientAuthenticationParameters": "s3cret", "pipeline.conf.spark.password": "s3cret"}
    logged = reload(broker, maxProducersPerTopic=1, maxMessageSize=2048, **secrets)
    assert "maxProducersPerTopic has changed from 0 to 1" in logged
    assert "brokerClientAuthenticationParameters has changed\n" in logged
    assert "only after a restart: maxMessageSize, pipeline.conf.*\n" in logged
    assert "s3cret" not in logged
    producer.send(b"x" * 4096)
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(topic)

    assert "restart" not in reload(broker)
    client.create_producer(topic)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"maxConsumersPerTopic": "many"}, r"broker.conf, line \d+: maxConsumersPerTopic must be a whole number"),
        ({"managedLedgerDefaultAckQuorum": 9}, "managedLedgerDefaultAckQuorum"),
        ({"brokerClientTrustCertsFilePath": "/no/file"}, "cannot read /no/file"),
    ],
)
def test_a_broken_file_changes_nothing_and_says_why(cluster, fault, cause):
    logged = reload(cluster.brokers[0], maxTopicsPerNamespace=3, **fault)
    assert re.search(f"{NOT_RELOADED}.*{cause}", logged)
    assert in_force(cluster.admin, "maxTopicsPerNamespace") == "0"


def test_a_file_that_is_gone_or_empty_changes_nothing(cluster):
    (broker,) = cluster.brokers
    away = broker.config_path.rename(broker.config_path.with_suffix(".away"))
    assert "cannot read" in hang_up(broker.pid, broker.log)
    broker.config_path.touch()
    assert re.search(f"{NOT_RELOADED}.*does not set clusterName", hang_up(broker.pid, broker.log))
    away.rename(broker.config_path)


def test_a_file_that_is_cut_short_does_not_end_the_retention(cluster):
    (broker,), key = cluster.brokers, "defaultRetentionTimeInMinutes"
    reload(broker, **{key: -1})
    assert re.search(f"{NOT_RELOADED}.*no longer sets {key}.*write {key}=0", reload(broker))
    assert in_force(cluster.admin, key) == "-1"
    assert "from -1 to 0" in reload(broker, **{key: 0})
    assert RELOADED in reload(broker)


def test_a_dynamic_setting_outranks_the_file_whose_new_value_counts_once_it_is_deleted(cluster):
    set_dynamic(cluster.admin, "logLevel", "error")
    assert "the dynamic setting still overrides it" in reload(cluster.brokers[0], logLevel="warning")
    assert in_force(cluster.admin, "logLevel") == "error"
    cluster.admin.delete(f"{CONFIG}/logLevel")
    assert in_force(cluster.admin, "logLevel") == "warning"
    assert "from warning to info" in reload(cluster.brokers[0])


def hang_up_until_exit(process):
    def has_exited():
        process.send_signal(signal.SIGHUP)
        return process.poll() is not None

    process.terminate()
    wait_until(has_exited, 90)
    return process.returncode


def test_a_supervisor_reloads_every_broker_and_restarts_one_with_what_was_reloaded(tmp_path):
    def values(key):
        return [in_force(AdminClient(url), key) for _, url in brokers.urls]

    with SupervisedBrokers(tmp_path, 2) as brokers:
        wait_until(lambda: is_blocking_hangups(brokers.process.pid))
        brokers.process.send_signal(signal.SIGHUP)
        brokers.wait_until_ready()
        brokers.wait_for_log(RELOADED, 3)

        write_properties(brokers.config_path, brokers.settings | {"maxTopicsPerNamespace": 3, "maxMessageSize": 2048})
        logged = hang_up(brokers.process.pid, brokers.log, answers=3)
        assert re.findall(r"\[(.*)\] .* after a restart: (.*)", logged) == [("supervisor", "maxMessageSize")]
        assert values("maxTopicsPerNamespace") == ["3", "3"]
        assert RELOADED in hang_up(brokers.pid_of(1), brokers.log)

        write_properties(brokers.config_path, brokers.settings | {"brokerClientTrustCertsFilePath": "/no/file"})
        assert f"[supervisor] {NOT_RELOADED}" in hang_up(brokers.process.pid, brokers.log)
        os.kill(brokers.pid_of(1), signal.SIGTERM)
        brokers.wait_for_log("broker 1 is at", 2)
        assert values("maxTopicsPerNamespace") == ["3", "3"]
        assert values("maxMessageSize") == ["5242880"] * 2
        assert hang_up_until_exit(brokers.process) == 0


def test_a_frozen_broker_blocks_no_reload_of_its_supervisor_and_gets_the_latest_settings(tmp_path):
    with SupervisedBrokers(tmp_path, 1) as brokers:
        brokers.wait_until_ready()
        os.kill(brokers.pid_of(0), signal.SIGSTOP)
        for limit in range(1, 101):  # Their settings would fill the socket several times over.
            write_properties(brokers.config_path, brokers.settings | {"maxTopicsPerNamespace": limit})
            hang_up(brokers.process.pid, brokers.log)
        os.kill(brokers.pid_of(0), signal.SIGCONT)
        admin = AdminClient(brokers.urls[0][1])
        wait_until(lambda: in_force(admin, "maxTopicsPerNamespace") == "100")


def test_standalone_reloads_its_further_brokers_keeps_its_flags_and_survives_hangups_at_both_ends(tmp_path):
    config = write_properties(tmp_path / "broker.conf", {})
    flags = (f"--data-dir={tmp_path}", "--port=0", "--web-port=0", "--brokers=2", f"--config={config}")
    with Process([sys.executable, "-m", "turnout", "standalone", *flags, "--log-level=info"], tmp_path / "log") as run:
        wait_until(lambda: is_blocking_hangups(run.popen.pid))
        run.popen.send_signal(signal.SIGHUP)
        run.wait_for(lambda: run.log.read_text().count(RELOADED) == 2)

        write_properties(config, {"maxTopicsPerNamespace": 3, "logLevel": "debug", "webServicePort": 1})
        assert "restart" not in hang_up(run.popen.pid, run.log.read_text, answers=2)
        admins = [AdminClient(url) for url in set(re.findall(r"http://[\d.:]+", run.log.read_text()))]
        assert [(in_force(it, "maxTopicsPerNamespace"), in_force(it, "logLevel")) for it in admins] == [
            ("3", "info")
        ] * 2
        config.write_bytes(b"")
        assert re.search(f"{NOT_RELOADED}.*is empty", hang_up(run.popen.pid, run.log.read_text))
        assert hang_up_until_exit(run.popen) == 0
        assert "Traceback" not in run.log.read_text()


async def test_a_supervisor_gives_a_broker_the_time_to_stop_that_a_dynamic_setting_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "CLOSE_TIMEOUT_S", 0)
    stores = {"metadata_url": local_url(tmp_path / "db", "sqlite"), "storage_uri": local_url(tmp_path / "l", "file")}
    settings = Settings(cluster_name="a", port=0, web_port=0, shutdown_ms=1, **stores)
    running = supervisor.Supervisor({0: settings}, [sys.executable, "-m", "turnout", "standalone", "--companion"])
    try:
        (started,) = await running.start()
        set_dynamic(AdminClient(started.web_url), "brokerShutdownTimeoutMs", 60_000)
    finally:
        faults = await running.stop()
    assert faults == []


@pytest.mark.soak
def test_settings_that_came_through_a_pipe_are_kept(tmp_path):
    serve = 'exec "$0" -m turnout standalone --data-dir "$1" --port 0 --web-port 0 --config <(echo "$2")'
    with Process(["bash", "-c", serve, sys.executable, tmp_path, "maxTopicsPerNamespace=3"], tmp_path / "log") as run:
        run.wait_for(lambda: "Turnout is ready" in run.log.read_text())
        assert RELOADED in hang_up(run.popen.pid, run.log.read_text)
        admin = AdminClient(re.search(r"http://[\d.:]+", run.log.read_text())[0])
        assert in_force(admin, "maxTopicsPerNamespace") == "3"


@pytest.mark.jvm
@pytest.mark.soak
@pytest.mark.timeout(600)
def test_hangups_for_the_whole_process_group_leave_the_spark_job_running(tmp_path):
    def jobs_with_a_jvm():
        return [child for child in psutil.Process(broker.pid).children() if child.children()]

    def hang_up_and_see_if_done():
        os.killpg(os.getpgid(broker.pid), signal.SIGHUP)
        jobs.update(jobs_with_a_jvm())
        return switching.status(cluster)["phase"] == "ROLLBACK_WINDOW"

    with standalone(settings={"defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}) as cluster:
        (broker,) = cluster.brokers
        sent = switching.produce(cluster, "orders", [b"%d" % number for number in range(20)])
        switching.register(cluster, "ssd", local_url(tmp_path / "ssd", "file"))
        switching.run(cluster, "switch", target="ssd", remapIds=True)
        cluster.admin.post("/bookie-clusters/evacuate", {"source": "default"})
        jobs = set(wait_until(jobs_with_a_jvm, 120))
        wait_until(hang_up_and_see_if_done, 200)
        assert len(jobs) == 1
        assert RELOADED in broker.log()
        assert not re.search("WARNING|ERROR", broker.log())
        assert switching.homes(cluster, "orders") == {"ssd"}
        assert switching.read_all(cluster, "orders") == sent
