"""Puts clusters into the states that the browser tests and the screenshots look at."""

from tests.support import switching
from tests.support.messaging import numbers, publish, subscribe
from turnout.testing import wait_until
from turnout.testing.operations import reach, start

HOSTILE = ['<img src=x onerror="document.title=`pwned`">', "a&amp;b 50% #1 ?x=+", "x" * 250]


def leave_backlog(cluster, topic, count, name="billing", **options):
    """Its consumer has gone."""
    client = cluster.client()
    subscribe(client, topic, name=name).close()
    publish(client, topic, numbers(count), **options)


def start_waiting_drain(blue, green, namespace="public/drained"):
    """Two topics, each with a subscription that no one consumes. Returns the migration's id."""
    blue.admin.put(f"/namespaces/{namespace}")
    for topic in ("invoices", "refunds"):
        leave_backlog(blue, f"{namespace}/{topic}", 40)
    reach(blue, migration := start(blue, green, namespace, "drain"), "DRAIN")
    return migration


def switch_to(cluster, name, uri=None):
    """Leaves the rollback window open, and the data where it was."""
    switching.register(cluster, name, uri or f"file://{cluster.data_dir / name}")
    switching.run(cluster, "switch", target=name, advanceIds=True)


def damage_first_ledger(cluster, topic):
    """For a topic in `public/default` whose ledger is still on the first storage. Returns the ledger's id."""
    ledger = switching.ledgers(cluster, topic)[0]["ledgerId"]
    cluster.restart()  # The journal is then written out.
    file = cluster.data_dir / "ledgers" / "ledgers" / str(ledger)
    wait_until(file.exists)
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2] + bytes(16) + data[len(data) // 2 + 16 :])
    return ledger
