import signal
import subprocess
import sys

import psutil
import pulsar
import pytest

from turnout.client.admin import AdminClient, AdminError
from turnout.errors import TurnoutError
from turnout.testing import clusters, standalone, wait_until
from turnout.testing.broker_process import BrokerFailed
from turnout.testing.client_log import ClientLog


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_brokers_can_be_paused_killed_and_restarted_on_their_ports(monkeypatch):
    monkeypatch.setenv("PULSAR_PREFIX_clusterName", "production")
    monkeypatch.setenv("clusterName", "production")
    with standalone(brokers=2) as cluster:
        first, second = cluster.brokers
        urls = (first.service_url, first.admin_url)
        assert cluster.service_url == f"{first.service_url},{second.service_url.removeprefix('pulsar://')}"
        assert sorted(cluster.admin.get("/brokers/standalone")) == sorted([first.id, second.id])

        first.pause()
        wait_until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
        assert cluster.admin_url == second.admin_url
        first.resume()
        assert cluster.admin_url == first.admin_url

        first.kill()
        with pytest.raises(AdminError, match="nothing listens"):
            first.admin.get("/brokers/standalone")
        assert second.stop() == 0
        first.start()
        assert (first.service_url, first.admin_url) == urls
        assert cluster.admin.get("/brokers/standalone") == [first.id]
    assert is_gone(first.pid)
    assert not cluster.data_dir.exists()


def test_a_given_folder_keeps_the_data(tmp_path):
    with standalone(data_dir=tmp_path / "a b") as cluster:
        client = cluster.client()
        client.subscribe("kept", "sub")
        client.create_producer("kept").send(b"hello")
        cluster.restart()
    with standalone(data_dir=str(tmp_path / "a b")) as cluster:
        reader = cluster.client().create_reader("kept", pulsar.MessageId.earliest)
        assert reader.read_next(30_000).data() == b"hello"


@pytest.mark.parametrize("shared", [False, True])
def test_clusters_know_each_other_only_through_a_shared_store(shared):
    with clusters(shared_configuration_store=shared) as both:
        blue, green = both
        assert both["green"] is green
        assert AdminClient(blue.admin_url).get("/clusters") == (["blue", "green"] if shared else ["blue"])


def test_a_setting_reaches_the_broker_with_its_backslashes(tmp_path):
    with standalone(settings={"metadataStoreUrl": f"sqlite://{tmp_path}/a\\b.db"}):
        assert (tmp_path / "a\\b.db").exists()


def test_a_broker_that_cannot_start_says_why():
    with pytest.raises(BrokerFailed, match="maxMessageSize"), standalone(settings={"maxMessageSize": "big"}):
        pass


def test_no_broker_outlives_a_killed_test_even_if_paused(tmp_path):
    script = """if True:
        import os, sys, turnout.testing
        with turnout.testing.standalone(data_dir=sys.argv[1]) as cluster:
            cluster.brokers[0].pause()
            print(cluster.brokers[0].pid, flush=True)
            os.kill(os.getpid(), 9)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE, check=False)
    assert done.returncode == -signal.SIGKILL
    assert wait_until(lambda: is_gone(int(done.stdout)))


def test_another_project_gets_the_fixtures_by_installing_turnout(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_the_plugin_loads_little():\n"
        "    assert not {'pulsar', 'google.protobuf', 'turnout.testing.cluster'} & set(sys.modules)\n"
        "def test_the_fixtures(turnout_standalone, turnout_clusters):\n"
        "    assert len({each.service_url for each in (turnout_standalone, *turnout_clusters)}) == 3\n"
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "2 passed" in done.stdout, done.stdout


def test_a_wait_that_runs_out_says_what_it_waited_for():
    with pytest.raises(TimeoutError, match=r"test_cluster\.py:\d+"):
        wait_until(lambda: False, 0)


def test_a_client_s_reconnects_are_counted():
    script = """if True:
        from turnout.testing import standalone
        with standalone() as cluster:
            producer = cluster.client().create_producer("t")
            print(cluster.client_log.reconnects)
            cluster.admin.put("/persistent/public/default/t/unload")
            producer.send(b"x")
            print(cluster.client_log.reconnects, cluster.client_log.errors)
    """
    # In a process of its own, since the first logger that a process gives to the client library stays.
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n1 []\n"


def test_an_empty_client_log_is_not_taken_for_a_clean_one(tmp_path):
    (tmp_path / "log").touch()
    with pytest.raises(TurnoutError, match="another logger"):
        assert ClientLog(tmp_path / "log").reconnects == 0
