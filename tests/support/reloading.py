"""Changes the settings of brokers that are running: through the admin API, or with their files and SIGHUP."""

import os
import signal
from urllib.parse import quote

from tests.support.jvm.process import write_properties
from turnout.config.changes import as_text
from turnout.testing import wait_until

CONFIG = "/brokers/configuration"
RELOADED, NOT_RELOADED = "reloaded the settings", "nothing was reloaded"


def in_force(admin, key):
    return admin.get(f"{CONFIG}/runtime")[key]


def set_dynamic(admin, key, value):
    admin.post(f"{CONFIG}/{key}/{quote(as_text(value), safe='')}")


def set_everywhere(cluster, **values):
    """Returns when every broker has them."""
    for key, value in values.items():
        set_dynamic(cluster.admin, key, value)
    for broker in cluster.brokers:
        wait_until(lambda broker=broker: all(in_force(broker.admin, k) == as_text(v) for k, v in values.items()))


def delete_all(cluster):
    """Every broker has acted on the last deletion when this returns, since each is asked to make it."""
    for key in cluster.admin.get(f"{CONFIG}/values"):
        for broker in cluster.brokers:
            broker.admin.delete(f"{CONFIG}/{key}")


def hang_up(pid, read_log, answers=1):
    """Returns what was logged up to the last answer."""

    def logged():
        text = read_log()[start:]
        return text if text.count(RELOADED) + text.count(NOT_RELOADED) >= answers else None

    start = len(read_log())
    os.kill(pid, signal.SIGHUP)
    return wait_until(logged)


def reload(broker, **changes):
    """The file then differs from the one that the broker started with by just these changes."""
    write_properties(broker.config_path, broker.settings | _free_ports(broker) | changes)
    return hang_up(broker.pid, broker.log)


def _free_ports(broker):
    """The harness notes in `settings` the ports that the broker chose, where the file says 0."""
    return {
        line[:-2]: 0
        for line in broker.config_path.read_text().splitlines()
        if "ServicePort" in line and line.endswith("=0")
    }
