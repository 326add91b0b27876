"""`turnout broker`, with and without `--check`, as an operator runs it."""

import subprocess
import sys

from tests.support.jvm.process import write_properties
from turnout.testing import wait_until


def run_broker(folder, settings, *flags):
    """For a run that ends by itself. Returns its exit status and all that it printed."""
    config = write_properties(folder / "checked.conf", {**settings, "brokerServicePort": 0, "webServicePort": 0})
    command = [sys.executable, "-m", "turnout", "broker", "--config", config, *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert "Traceback" not in ended.stderr
    return ended.returncode, ended.stdout + ended.stderr


def tree(zookeeper, url):
    """Every node under a metadata URL, with the transaction that last wrote it."""

    def walk(path):
        yield path, client.exists(path).mzxid
        for child in client.get_children(path):
            yield from walk(f"{path}/{child}")

    with zookeeper.client() as client:
        return dict(walk(url.partition(zookeeper.address)[2]))


def wait_until_pulsar_is_gone(zookeeper, broker):
    with zookeeper.client() as client:
        path = broker.metadata_url.partition(zookeeper.address)[2] + "/loadbalance/brokers"
        wait_until(lambda: not (client.exists(path) and client.get_children(path)), 60)
