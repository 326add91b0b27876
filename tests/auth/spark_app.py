"""A Spark application that shows all it can, with a token written into its options. Then it serves Spark Connect."""

import json
import sys
import threading
from pathlib import Path

from turnout.pipeline.spark_session import spark_session

folder = Path(sys.argv[1])
given = json.loads(Path(sys.argv[2]).read_text())
source, sink = given["options"] | {"topic": "acme/shop/orders"}, given["options"] | {"topic": "acme/shop/copies"}

with spark_session("secure", "local[2]", given["conf"]) as spark:
    rows = spark.read.format("turnout").options(**source).load().select("value")
    rows.explain(extended=True)
    rows.write.format("turnout").options(**sink).mode("append").save()
    stream = spark.readStream.format("turnout").options(**source, startingOffsets="earliest").load().select("value")
    writer = stream.writeStream.format("turnout").options(**sink, checkpointLocation=str(folder / "stream"))
    query = writer.start()
    query.processAllAvailable()
    query.stop()
    (folder / "done").touch()
    threading.Event().wait()
