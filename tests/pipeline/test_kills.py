"""Each job is killed as it works, while its topic moves, and still gives each message once."""

import random
import time

import pyarrow.parquet as pq
import pytest

from tests.pipeline.sites import FOR_EVER, NOTHING, Site
from tests.support import switching
from tests.support.spark_processes import Process, StreamApp, pipeline, publishing
from turnout.net.urls import local_url
from turnout.testing import standalone
from turnout.testing.operations import owners_of, transfer

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(3600)]
KILLS = pytest.mark.parametrize("kills", [1, pytest.param(10, marks=pytest.mark.soak)])


@pytest.fixture
def moving(namespace):
    with standalone(brokers=2, settings=switching.SMALL_LEDGERS) as cluster, Site(cluster, namespace) as site:
        site.urls["admin.url"] = "http://" + ",".join(broker.id for broker in cluster.brokers)
        yield site


def move(site, round_number, topics=("t",)):
    """A transfer in each round, and a storage switch in every third."""
    cluster = site.cluster
    for topic in map(site.name, topics):
        transfer(cluster, topic, next(each for each in cluster.brokers if each not in owners_of(cluster, topic)))
    if round_number % 3 == 0:
        switching.register(cluster, name := f"storage-{round_number}", local_url(cluster.data_dir / name, "file"))
        switching.run(cluster, "switch", target=name, advanceIds=True)


def at_some_point(round_number, within_s):
    """Varies where in its step the kill finds the job. Nothing waits on this."""
    time.sleep(random.Random(round_number).uniform(0, within_s) if round_number else 0)


def master(request, kills):
    """The short form borrows the shared Spark, where a killed job's last tasks even run on beside the next."""
    return request.getfixturevalue("connect_url") if kills == 1 else "local[2]"


@KILLS
@pytest.mark.soak
def test_a_stream_gives_each_row_once_to_parquet_and_to_the_sink(moving, tmp_path, kills):
    moving.deduplicate()
    moving.admin.put(moving.path("out"))
    moving.admin.post(f"{moving.path('out')}/retention", FOR_EVER)
    app = StreamApp(moving, tmp_path, maxRowsPerTrigger=1000)
    with publishing(moving) as sent:
        for number in range(kills):
            with app.start() as process:
                process.wait_for_more(app.batches)
                moving.retain(NOTHING)  # From here on, only the queries' subscriptions keep anything.
                move(moving, number, ("t", "out"))
                process.wait_for_more(app.batches)
                process.wait_for_more(lambda: app.batches("offsets"))
                at_some_point(number, 1)
    with app.start(until_done=True) as process:
        process.finish()
    assert sorted(app.parquet_values()) == sorted(sent)
    assert sorted(moving.values("out")) == sorted(sent)
    assert list(moving.subscriptions().values()) == [0, 0]


@KILLS
def test_a_mirror_stores_each_message_once_and_in_order(request, moving, other_site, tmp_path, kills):
    ends = ("--source", moving.urls["admin.url"], "--target", other_site.cluster.admin_url, "--scope", moving.namespace)
    command = pipeline("mirror", *ends, "--checkpoint", tmp_path / "checkpoint", master=master(request, kills))

    def copied():
        return layout.held.entries if (layout := other_site.layout()) else 0

    moving.subscribe("billing").close()
    with publishing(moving, size_bytes=2000) as sent:
        for number in range(kills):
            with Process([*command, "--continuous"], tmp_path / "log") as process:
                process.wait_for_more(copied)
                if number % 2 == 0:
                    move(moving, number)
                    other_site.admin.put(f"{other_site.path()}/unload")
                    process.wait_for_more(copied)
    acked = len(moving.consume("billing", len(sent) // 2))
    with Process([*command, "--continuous"], tmp_path / "log") as process:
        process.wait_for(lambda: other_site.subscriptions()["billing"] == len(sent) - acked == copied() - acked)
        process.popen.terminate()
        process.finish()
    assert other_site.values() == sent
    assert other_site.subscriptions() == {"billing": len(sent) - acked}


@KILLS
def test_an_export_writes_each_row_once(request, moving, tmp_path, kills):
    output, given = tmp_path / "rows", ("--source", moving.urls["admin.url"], "--scope", moving.namespace)
    command = pipeline(
        "export", *given, "--output", output, "--checkpoint", tmp_path / "c", master=master(request, kills)
    )
    with publishing(moving) as sent:
        for number in range(kills):
            moving.produce([b"round %d" % number])
            before = set(output.glob(".spark-staging-*"))
            with Process(command, tmp_path / "log") as process:
                process.wait_for(lambda before=before: set(output.glob(".spark-staging-*")) - before)
                at_some_point(number, 6)
            moving.retain(NOTHING)
            move(moving, number)
    with Process(command, tmp_path / "log") as process:
        process.finish()
    assert sorted(pq.read_table(output)["value"].to_pylist()) == sorted(sent + [b"round %d" % n for n in range(kills)])
