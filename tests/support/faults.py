"""Provokes the faults that health, the console and the alerts must show, in clusters of `turnout.testing`.

Topics are in `public/default` unless they are named in full. A context manager ends its fault on the way out.
"""

import fcntl
import shlex
from contextlib import ExitStack, closing, contextmanager, suppress

from click.testing import CliRunner

from tests.support import failpoints
from tests.support.freezing import pause_outside_sqlite
from tests.support.messaging import numbers, publish, receive, subscribe
from tests.support.peer import Peer
from turnout.cli import main
from turnout.protocol.names import TopicName
from turnout.testing import wait_until


def findings(cluster, wanted_kind=None):
    """`cluster` is anything with an `admin`. Loop lag is left out unless it is wanted, since other tests cause it."""
    return [
        it for it in cluster.admin.get("/health")["findings"] if it["kind"] != "loop-lag" or it["kind"] == wanted_kind
    ]


def wait_for_finding(cluster, kind, timeout_s=60):
    with suppress(TimeoutError):
        return wait_until(lambda: next((it for it in findings(cluster, kind) if it["kind"] == kind), None), timeout_s)
    raise AssertionError(f"no finding is of the kind {kind}: {findings(cluster)}")


def wait_until_healthy(*clusters):
    for cluster in clusters:
        with suppress(TimeoutError):
            wait_until(lambda cluster=cluster: not findings(cluster), 60)
            continue
        raise AssertionError(f"these findings stay: {findings(cluster)}")


def run(cluster, command, status=0):
    """Runs a `turnout` command line as a shell would split it, with the cluster in `TURNOUT_ADMIN_URL`."""
    program, *words = shlex.split(command)
    result = CliRunner(env={"TURNOUT_ADMIN_URL": cluster.admin_url}).invoke(main, words, catch_exceptions=False)
    assert (program, result.exit_code) == ("turnout", status), result.output
    return result.output


def cure(cluster, finding):
    assert f"`{finding['command']}`" in finding["cure"]
    return run(cluster, finding["command"])


class InjectedFaults:
    """For brokers that are started after it is made. Their copy jobs need no JVM.

    The faults' names are in `failpoints/switch_faults.py` and `failpoints/health_faults.py`, as in `hang-ledgers` or
    `fail-ledgers` for a storage folder of that name, `in-BUILD`, `full`, `nearly-full` and `stall-PID`.
    """

    def __init__(self, monkeypatch, folder):
        self._folder = folder
        failpoints.enable(monkeypatch, switch_faults=folder, health_faults=folder)

    @contextmanager
    def __call__(self, name):
        (self._folder / name).touch()
        try:
            yield
        finally:
            (self._folder / name).unlink()


@contextmanager
def frozen(cluster, broker):
    pause_outside_sqlite(cluster, broker)
    try:
        yield
    finally:
        if broker.running:
            broker.resume()


@contextmanager
def metadata_locked(cluster):
    """SQLite then takes no writes, as when a broker is frozen inside a transaction."""
    with (cluster.data_dir / "metadata.db-turn").open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield


@contextmanager
def moved_away(path):
    """A storage folder, or a ledger's file, is lost for a while."""
    hidden = path.rename(path.with_name(f".{path.name}-away"))
    try:
        yield
    finally:
        hidden.rename(path)


def rest_path(topic):
    name = TopicName.parse(topic)
    return f"/persistent/{name.namespace}/{name.encoded}"


def leave_backlog(cluster, topic, subscription="sub", count=10):
    with closing(cluster.client()) as client:
        subscribe(client, topic, name=subscription).close()
        publish(client, topic, numbers(count))


def sealed_ledger(cluster, topic):
    """Gives a new topic a sealed ledger that `sub` has yet to read, and returns its file in the first storage."""
    leave_backlog(cluster, topic)
    cluster.admin.put(f"{rest_path(topic)}/unload")
    first = cluster.admin.get(f"{rest_path(topic)}/internalStats")["ledgers"][0]
    return cluster.data_dir / "ledgers" / "ledgers" / str(first["storedLedgerId"])


def exceed_backlog_quota(cluster, topic, subscription="sub"):
    leave_backlog(cluster, topic, subscription)
    cluster.admin.post(f"{rest_path(topic)}/backlogQuota", {"limitSize": 10, "policy": "producer_exception"})


def exceed_unacked_limit(cluster, topic, route="maxUnackedMessagesOnConsumer"):
    """Returns a consumer that holds 3 of the topic's 10 messages, and is sent no more."""
    leave_backlog(cluster, topic)
    cluster.admin.post(f"{rest_path(topic)}/{route}", 3)
    receive(consumer := subscribe(cluster.client(), topic, "Shared"), 3)
    return consumer


@contextmanager
def stuck_connection(broker):
    """A client that asks and never reads. It counts as stuck ten seconds after this is entered."""
    with ExitStack() as exits:
        deaf = exits.enter_context(closing(Peer(broker.service_url)))
        deaf.socket.settimeout(2)
        with suppress(TimeoutError):
            while True:
                deaf.write(deaf.request("lookup", topic="/" * 70) * 1000)
        yield


def migrate(blue, green, scope, mode):
    """Returns the migration's id. A drain waits if the scope has a backlog that no one consumes."""
    return blue.admin.post("/migrations", {"targetAdminUrl": green.admin_url, "scope": scope, "mode": mode})["id"]
