"""Jobs in processes of their own, to be killed with all that they started."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from turnout.testing import wait_until
from turnout.testing.process_group import ProcessGroup

PATIENCE_S = 400
_LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SPARK_CONF = {
    "spark.driver.extraJavaOptions": _LIGHT_JVM,
    "spark.executor.extraJavaOptions": _LIGHT_JVM,
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
}


class Process:
    """Leaving its `with` is `kill -9`."""

    def __init__(self, command, log, env=None):
        self._group, self.log = ProcessGroup(), Path(log)
        with self.log.open("ab") as output:
            self.popen = self._group.spawn(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._group.close()

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.popen.poll() is not None, PATIENCE_S)
        assert self.popen.poll() in (None, 0), self.last_words()

    def wait_for_more(self, count):
        before = count()
        self.wait_for(lambda: count() > before)

    def finish(self):
        assert self.popen.wait(PATIENCE_S) == 0, self.last_words()

    def last_words(self):
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith("\tat "))[-6000:]


def pipeline(*arguments, master="local[2]"):
    conf = [f"--conf={key}={value}" for key, value in SPARK_CONF.items() if not master.startswith("sc://")]
    return [sys.executable, "-m", "turnout", "pipeline", *map(str, arguments), "--master", master, *conf]


class StreamApp:
    def __init__(self, site, folder, master="local[2]", conf=(), **options):
        self._folder = folder
        self._given = {
            "master": master,
            "conf": SPARK_CONF | dict(conf),
            "source": site.options(startingOffsets="earliest", columns="value", minPartitions=2, **options),
            "sink": site.options("out"),
            "folder": str(folder),
        }

    def start(self, until_done=False):
        given = json.dumps(self._given | {"until_done": until_done})
        return Process([sys.executable, Path(__file__).with_name("stream_app.py"), given], self._folder / "stream.log")

    def batches(self, log="commits"):
        """Of the slower query."""
        listed = (
            [int(each.name) for each in (self._folder / name / log).glob("[0-9]*")] for name in ("parquet", "sink")
        )
        return min(max(numbers, default=-1) + 1 for numbers in listed)

    def parquet_values(self):
        """As Spark reads them: only the files that its log names."""
        logs = (self._folder / "rows" / "_spark_metadata").glob("[0-9]*")
        files = {json.loads(line)["path"] for log in logs for line in log.read_text().splitlines()[1:]}
        return [
            value
            for file in files
            for value in pq.read_table(self._folder / "rows" / Path(file).name)["value"].to_pylist()
        ]


@contextmanager
def publishing(site, topic="t", size_bytes=0):
    """Yields the list of what has been sent, which grows until the block ends."""
    sent, is_over = [], threading.Event()
    producer = site.client.create_producer(site.name(topic), send_timeout_millis=0)

    def publish():
        while not is_over.wait(0.02):
            producer.send(value := (b"m%d " % len(sent)).ljust(size_bytes))
            sent.append(value)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(publish)
        try:
            yield sent
        finally:
            is_over.set()
        running.result()
    producer.close()
