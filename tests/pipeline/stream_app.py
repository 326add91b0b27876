"""A user's streaming application: one topic into Parquet, and through the sink into another topic."""

import json
import sys

from turnout.pipeline.session import spark_session


def main(master, conf, source, sink, folder, until_done):
    with spark_session("stream", master, conf) as spark:
        rows = spark.readStream.format("turnout").options(**source).load()
        writers = {
            "parquet": rows.writeStream.option("path", f"{folder}/rows"),
            "sink": rows.writeStream.format("turnout").options(**sink),
        }
        trigger = {"availableNow": True} if until_done else {"processingTime": "0 seconds"}
        queries = [
            w.option("checkpointLocation", f"{folder}/{n}").trigger(**trigger).start() for n, w in writers.items()
        ]
        if not until_done:
            spark.streams.awaitAnyTermination()
        for query in queries:
            query.awaitTermination()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
