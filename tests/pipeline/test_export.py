import dataclasses

import pulsar.schema as ps
import pyarrow.parquet as pq
import pytest

from tests.pipeline.sites import BATCHED, numbered
from turnout.pipeline.checkpoint import Checkpoint
from turnout.pipeline.export import Export
from turnout.pipeline.remote.reader import Trimmed

pytestmark = pytest.mark.jvm


@pytest.fixture
def export(site, tmp_path):
    output = str(tmp_path / "our rows")
    return Export(source=site.endpoint, scope=site.namespace, output=output, checkpoint=tmp_path / "checkpoint")


def test_each_run_adds_what_is_new_in_folders_by_topic_and_day(spark, site, export, tmp_path):
    class Order(ps.Record):
        id = ps.Long()

    site.plant([(b"old", {"publish_time_ms": 86_400_000 * 365})])
    site.produce(numbered(30), **BATCHED)
    site.admin.put(f"{site.path('orders')}/partitions", 2)
    site.produce([Order(id=n) for n in range(10)], "orders", schema=ps.AvroSchema(Order))
    assert export.run(lambda: spark).steps == 1
    assert export.run(pytest.fail).entries == 0
    site.produce(numbered(5, 30))
    assert dataclasses.replace(export, release=True).run(lambda: spark).entries == 5

    orders, plain = sorted((tmp_path / "our rows").glob("pulsar_topic=*"))
    assert sorted(pq.read_table(orders)["id"].to_pylist()) == list(range(10))
    rows = spark.read.parquet(str(plain)).selectExpr("value", "string(publish_date) day").collect()
    assert sorted(row.value for row in rows) == sorted([b"old", *numbered(35)])
    assert [row.value for row in rows if row.day == "1971-01-01"] == [b"old"]
    assert site.subscriptions() == {}


@pytest.mark.soak
def test_a_step_that_was_written_but_not_recorded_is_written_over(spark, site, export, monkeypatch):
    site.produce(numbered(10))
    save = Checkpoint.save
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda self, state: save(self, state) if state.planned else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            export.run(lambda: spark)
    assert pq.read_table(export.output).num_rows == 10
    site.produce(numbered(3, 10))
    export.run(lambda: spark)
    assert sorted(pq.read_table(export.output)["value"].to_pylist()) == sorted(numbered(13))


def test_messages_deleted_between_runs_stop_it(site, export):
    site.admin.put(site.path())
    held_by = export.run(pytest.fail).subscription
    site.produce([b"lost"])
    site.admin.put(f"{site.path()}/unload")
    site.admin.delete(f"{site.path()}/subscription/{held_by}")
    site.trim()
    with pytest.raises(Trimmed, match="Add --accept-loss"):
        export.run(pytest.fail)
    assert dataclasses.replace(export, accept_loss=True).run(pytest.fail).entries == 0
