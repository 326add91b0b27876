"""Everything in the pipeline goes on when its topic moves to another cluster, by carry or by drain."""

import dataclasses

import pulsar.schema as ps
import pyarrow.parquet as pq
import pytest

from tests.pipeline.sites import BATCHED, Site, numbered
from tests.pipeline.test_sink_replays import write
from tests.pipeline.test_stream_steps import Query
from turnout.pipeline.audit import job as audit
from turnout.pipeline.export import Export
from turnout.pipeline.mirror.job import Mirror
from turnout.pipeline.remote.reader import read
from turnout.testing import clusters, operations, traffic, wait_until

MODES = pytest.mark.parametrize("mode", ["carry", "drain"])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """On one storage cluster, so that a carry starts no Spark of its own."""
    storage = {"bookkeeperMetadataServiceUri": f"file://{tmp_path_factory.mktemp('storage')}/ledgers"}
    with clusters(settings=storage) as running:
        yield running


@pytest.fixture
def blue(pair, namespace):
    with Site(pair[0], namespace) as made:
        yield made


def move(pair, blue, mode, topic="t"):
    """Returns once green takes the topic's messages. A drain may still be waiting for subscriptions."""
    migration = operations.start(*pair, blue.namespace, mode)
    wait_until(
        lambda: (
            blue.namespace in pair[1].admin.get("/namespaces/public")
            and blue.name(topic) in pair[1].admin.get(f"/persistent/{blue.namespace}")
        ),
        60,
    )
    return migration


def differences(report):
    return [(each.kind, each.sequence_id) for result in report.topics for each in result.differences]


@MODES
@pytest.mark.parametrize("url", ["blue", "green"])
def test_a_stream_reads_on_and_lets_the_migration_finish(pair, blue, mode, url):
    text = {"schema": ps.StringSchema()}
    blue.produce(["read"], **text)
    query = Query(blue, topic=None, topicsPattern=blue.name(".*"))
    assert query.values() == ["read"]
    blue.produce(["planned"], **text)
    query.plan()
    blue.produce(["unread"], **text)
    blue.plant([(b"", {"marker_type": 10})])
    migration = move(pair, blue, mode)
    blue.produce(["on green"], **text)
    blue.produce(["born on green"], "u", **text)
    query.restart(**{"admin.url": pair[url].admin_url, "service.url": pair[url].service_url})
    assert query.tasks() == [["planned"]]
    assert query.values() == ["unread", "on green", "born on green"]
    operations.reach(pair[0], migration)
    blue.produce(["last"], **text)
    assert query.values() == ["last"]


@pytest.mark.slow
def test_a_stream_that_caught_up_in_a_drain_needs_blue_no_more(namespace):
    with clusters() as (old, new), Site(old, namespace) as blue:
        blue.produce([b"one"])
        query = Query(blue, pollTimeoutMs=5000)
        query.values()
        operations.migrate(old, new, namespace, "drain")
        assert query.values() == []
        old.stop()
        query.restart(**{"admin.url": new.admin_url, "service.url": new.service_url})
        new.client().create_producer(blue.name()).send(b"two")
        assert query.values() == [b"two"]


def test_a_read_goes_on_through_a_carry_and_its_rollback(pair, blue):
    blue.produce([b"%06d" % number * 20_000 for number in range(300)])
    groups, count = read(blue.layout().held), 0
    count += len(next(groups))
    migration = operations.migrate(*pair, blue.namespace)
    count += len(next(groups))
    operations.roll_back(pair[0], migration)
    assert count + sum(map(len, groups)) == 300


@MODES
def test_the_sink_writes_on_and_knows_its_replay(pair, blue, mode):
    blue.deduplicate()
    values = [value.ljust(1000) for value in numbered(1500)]

    def after_the_move():
        operations.migrate(*pair, blue.namespace, mode)
        return values[700:1400]

    write(blue, values[:700], after_the_move)
    write(blue, values)
    assert blue.column() == values


@pytest.mark.jvm
@MODES
def test_the_audit_passes_it_under_traffic(spark, pair, blue, mode, tmp_path):
    green = dataclasses.replace(blue.endpoint, admin_url=pair[1].admin_url)
    with traffic(pair[0], blue.name(), batching=5, rate=100, hold=False, watch_cursors=False) as history:
        (saved,) = audit.save_fingerprint(lambda: spark, tmp_path / "f", blue.endpoint, blue.namespace).topics
        operations.migrate(*pair, blue.namespace, mode)
        history.wait_for_progress()
        later = audit.check_fingerprint(lambda: spark, tmp_path / "f", green, None)
        both = audit.compare_clusters(lambda: spark, blue.endpoint, green, blue.namespace, 0)
    assert (differences(later), later.topics[0].matched) == ([], saved.source_messages)
    if mode == "carry":
        assert "--save a fingerprint before it" in both.topics[0].differences[0].detail
    else:
        assert (differences(both), both.topics[0].relation) == ([], "drain")
        assert min(both.topics[0].source_messages, both.topics[0].newer) > 0


@pytest.mark.jvm
def test_a_drain_after_which_a_producer_repeats_or_skips_fails_the_audit(spark, pair, blue):
    def send(name, numbers):
        blue.produce([(b"m%d" % n, {"sequence_id": n}) for n in numbers], producer_name=name, **BATCHED)

    for name in ("good", "repeats", "skips"):
        send(name, range(15))
    operations.migrate(*pair, blue.namespace, "drain")
    for name, first in (("good", 15), ("repeats", 14), ("skips", 16), ("new", 0)):
        send(name, range(first, 20))
    green = dataclasses.replace(blue.endpoint, admin_url=pair[1].admin_url)
    report = audit.compare_clusters(lambda: spark, blue.endpoint, green, blue.namespace, 0)
    assert differences(report) == [("missing", 15), ("extra", 14)]


@pytest.mark.soak
@pytest.mark.jvm
@MODES
def test_the_mirror_and_the_export_follow_it(spark, pair, blue, other_site, mode, tmp_path):
    given = {"source": blue.endpoint, "scope": blue.namespace}
    jobs = (
        Mirror(**given, target=other_site.endpoint, checkpoint=tmp_path / "mirror"),
        Export(**given, output=str(tmp_path / "rows"), checkpoint=tmp_path / "export"),
    )
    blue.admin.put(blue.path())
    for job in jobs:
        job.run(pytest.fail)
    blue.produce(numbered(10))
    blue.consume("billing", 4)
    migration = move(pair, blue, mode)
    blue.produce(numbered(5, 10))
    for job in jobs:
        job.run(lambda: spark)
    assert other_site.values() == numbered(15)
    assert other_site.subscriptions() == {"billing": 11}
    assert sorted(pq.read_table(tmp_path / "rows")["value"].to_pylist()) == sorted(numbered(15))
    blue.consume("billing", 6)
    operations.reach(pair[0], migration)
