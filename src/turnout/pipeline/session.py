"""Starts Spark for a job."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from pyspark.sql import SparkSession

from turnout.model.errors import TurnoutError
from turnout.model.java import why_spark_cannot_start

_DEFAULTS: Final = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
_ON_THIS_MACHINE: Final = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}


@contextmanager
def spark_session(name: str, master: str, conf: Mapping[str, str]) -> Iterator[SparkSession]:
    if problem := why_spark_cannot_start(master):
        raise TurnoutError(problem)
    if master.startswith("sc://"):
        session = SparkSession.builder.remote(master).config(map=dict(conf)).getOrCreate()
    else:
        session = _launch({"spark.app.name": name, "spark.master": master, **conf}, master.startswith("local"))
    try:
        yield session
    finally:
        session.stop()


def _launch(conf: Mapping[str, str], is_local: bool) -> SparkSession:
    if is_local:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", conf.get("spark.pyspark.python", sys.executable))
    # PySpark would put the builder's settings on the JVM's command line, and they may hold credentials.
    with tempfile.TemporaryDirectory(prefix="turnout-spark-") as folder:
        properties = Path(folder, "spark.conf")
        settings = _DEFAULTS | (_ON_THIS_MACHINE if is_local else {}) | dict(conf)
        properties.write_text("".join(f"{_escaped(key)}={_escaped(value)}\n" for key, value in settings.items()))
        os.environ["PYSPARK_SUBMIT_ARGS"] = f"--properties-file {shlex.quote(str(properties))} pyspark-shell"
        return SparkSession.builder.getOrCreate()


def _escaped(text: str) -> str:
    """For a Java properties file."""
    units = memoryview(text.encode("utf-16")[2:]).cast("H")
    return "".join(chr(unit) if unit < 128 and chr(unit).isalnum() else f"\\u{unit:04x}" for unit in units)
