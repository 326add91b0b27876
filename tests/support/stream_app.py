"""A user's streaming application: one topic into Parquet, and through the sink into another topic."""

import json
import sys
import time

from turnout.pipeline.spark_session import spark_session
from turnout.testing import wait_until


def begin(writer):
    """Spark gives a source's process ten seconds to start, with no setting for more. A busy machine can miss that."""

    def has_begun():
        time.sleep(0.1)
        return query.lastProgress or "Waiting" in query.status["message"] or not query.isActive

    for _ in range(5):
        query = writer.start()
        wait_until(has_begun, 600)
        if "failed to connect back" not in str(query.exception()):
            break
    return query


def main(master, conf, source, sink, folder, until_done):
    with spark_session("stream", master, conf) as spark:
        rows = spark.readStream.format("turnout").options(**source).load()
        writers = {
            "parquet": rows.writeStream.option("path", f"{folder}/rows"),
            "sink": rows.writeStream.format("turnout").options(**sink),
        }
        trigger = {"availableNow": True} if until_done else {"processingTime": "0 seconds"}
        # One at a time: Spark's first uses of a Python source share a map without a lock.
        queries = [
            begin(w.option("checkpointLocation", f"{folder}/{n}").trigger(**trigger)) for n, w in writers.items()
        ]
        if not until_done:
            wait_until(lambda: time.sleep(1) or not all(query.isActive for query in queries), 3600)
        for query in sorted(queries, key=lambda query: query.isActive):
            query.awaitTermination()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
