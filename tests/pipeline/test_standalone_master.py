"""Jobs on a real Spark cluster: a standalone master, and a worker with two executors."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark
import pytest

from tests.pipeline.sites import BATCHED, Site, numbered
from tests.support import switching
from tests.support.jvm.process import free_port
from tests.support.spark_processes import PATIENCE_S, SPARK_CONF, Process, StreamApp, pipeline, publishing
from turnout.net.urls import local_url
from turnout.testing import standalone, wait_until

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(1200)]

CONF = SPARK_CONF | {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.executor.cores": "1",
    "spark.executor.memory": "512m",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.cores.max": "2",
}


class SparkCluster:
    def __init__(self, url, worker):
        self.url, self._worker = url, worker

    def executors(self):
        found = []
        for child in psutil.Process(self._worker.popen.pid).children():
            with suppress(psutil.Error):
                if any(word.endswith("CoarseGrainedExecutorBackend") for word in child.cmdline()):
                    found.append(child)
        return found

    def kill_a_working_executor(self):
        """One that has started Python, once there are two."""

        def working():
            return len(executors := self.executors()) == 2 and next(
                (each for each in executors if each.children()), None
            )

        wait_until(working, PATIENCE_S).kill()

    def settings(self, **conf):
        given = {f"pipeline.conf.{key}": value for key, value in (CONF | conf).items()}
        return switching.SMALL_LEDGERS | given | {"pipeline.master": self.url}


@pytest.fixture(scope="module")
def spark_cluster(tmp_path_factory):
    folder, home, port = tmp_path_factory.mktemp("spark"), Path(pyspark.__file__).parent, free_port()
    url, launch = f"spark://127.0.0.1:{port}", home / "bin" / "spark-class"
    env = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_MEMORY": "256m",
        "SPARK_DAEMON_JAVA_OPTS": f"{SPARK_CONF['spark.driver.extraJavaOptions']} -Dspark.master.rest.enabled=false",
    }
    local = ("--host", "127.0.0.1", "--webui-port", "0")
    master_command = [launch, "org.apache.spark.deploy.master.Master", *local, "--port", port]
    worker_command = [launch, "org.apache.spark.deploy.worker.Worker", *local, "-c", 2, "-m", "2g", "-d", folder, url]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Process(master_command, folder / "master.log", env) as master:
        master.wait_for(is_listening)
        with Process(worker_command, folder / "worker.log", env) as worker:
            worker.wait_for(lambda: "Successfully registered" in worker.log.read_text())
            yield SparkCluster(url, worker)


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")


def test_the_ledger_copy_survives_the_loss_of_an_executor(spark_cluster, tmp_path):
    with standalone(settings=spark_cluster.settings()) as cluster, Site(cluster, "public/default") as site:
        values = [value.ljust(50_000) for value in numbered(200)]
        for start in range(0, 200, 20):
            site.produce(values[start : start + 20])
        switching.register(cluster, "new", local_url(tmp_path / "new", "file"))
        switching.run(cluster, "switch", target="new", advanceIds=True)
        cluster.admin.post(f"{switching.ROOT}/evacuate", {"source": "default", "maxBytesPerSecond": 2_000_000})
        spark_cluster.kill_a_working_executor()
        assert switching.status(cluster)["phase"] == "BUILD"
        assert wait_until(lambda: switching.status(cluster)["phase"] != "BUILD", PATIENCE_S)
        assert switching.settle(cluster)["failedLedgers"] == []
        assert switching.homes(cluster, "t") == {"new"}
        switching.retire(cluster, "default")
        cluster.restart()
        assert site.values() == values


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs from one process to the next")
@pytest.mark.soak
def test_a_copy_is_refused_when_executors_cannot_reach_the_storage(spark_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = spark_cluster.settings(**{"spark.cores.max": "1"})
    with standalone(settings=settings) as cluster, Site(cluster, "public/default") as site:
        site.produce(numbered(30))
        switching.register(cluster, "new", "file:///proc/self/cwd/new")  # As a disk that only the broker has.
        switching.run(cluster, "switch", target="new", advanceIds=True)
        cluster.admin.post(f"{switching.ROOT}/evacuate", {"source": "default"})
        failed = wait_until(lambda: switching.status(cluster)["failedLedgers"], PATIENCE_S)
        assert "a Spark executor cannot reach the storage" in str(failed)
        assert "default" in switching.homes(cluster, "t")
        assert site.values() == numbered(30)


def test_a_stream_survives_the_loss_of_an_executor(spark_cluster, site, tmp_path):
    site.deduplicate()
    app = StreamApp(site, tmp_path, spark_cluster.url, CONF)
    with app.start() as process:
        with publishing(site) as sent:
            process.wait_for(app.batches)
            spark_cluster.kill_a_working_executor()
            process.wait_for_more(lambda: len(sent))
        process.wait_for(lambda: list(site.subscriptions().values()) == [0, 0])
    assert sorted(app.parquet_values()) == sorted(sent)
    assert sorted(site.values("out")) == sorted(sent)


@pytest.mark.soak
def test_each_command_runs_there_by_changing_master(spark_cluster, site, other_site, tmp_path):
    site.produce(numbered(100), **BATCHED)
    source, target = ("--source", site.cluster.admin_url, "--scope", site.namespace), other_site.cluster.admin_url
    for arguments in (
        ("audit", *source, "--save", tmp_path / "saved"),
        ("mirror", *source, "--target", target, "--checkpoint", tmp_path / "mirror"),
        ("audit", "--source", target, "--against", tmp_path / "saved"),
        ("export", *source, "--output", tmp_path / "rows", "--checkpoint", tmp_path / "export"),
    ):
        conf = [f"--conf={key}={value}" for key, value in CONF.items()]
        with Process([*pipeline(*arguments, master=spark_cluster.url), *conf], tmp_path / "log") as process:
            process.finish()
    assert "Passed: 100 messages match" in process.log.read_text()
    assert "Exported 10 new entries" in process.log.read_text()
