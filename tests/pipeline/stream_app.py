"""A user's streaming application: one topic into Parquet, and through the sink into another topic."""

import json
import sys

from turnout.pipeline.session import spark_session
from turnout.testing import wait_until


def main(master, conf, source, sink, folder, until_done):
    with spark_session("stream", master, conf) as spark:
        rows = spark.readStream.format("turnout").options(**source).load()
        writers = {
            "parquet": rows.writeStream.option("path", f"{folder}/rows"),
            "sink": rows.writeStream.format("turnout").options(**sink),
        }
        trigger = {"availableNow": True} if until_done else {"processingTime": "0 seconds"}
        queries = []
        for name, writer in writers.items():
            # Spark's first uses of a Python source share a map without a lock, so two must not begin at once.
            wait_until(
                lambda: all(
                    query.lastProgress or "Waiting" in query.status["message"] or not query.isActive
                    for query in queries
                ),
                600,
            )
            queries.append(writer.option("checkpointLocation", f"{folder}/{name}").trigger(**trigger).start())
        if not until_done:
            spark.streams.awaitAnyTermination()
        for query in queries:
            query.awaitTermination()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
