"""An archive of the classes that Spark loads, with which its JVM starts in half the CPU time. Tests start dozens.

A JVM that the archive does not fit, after an upgrade of Java for one, goes on without it.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from tests.support.jvm.jars import cache_folder


def _archive():
    install = f"{sys.prefix} {metadata.version('pyspark')}"
    return cache_folder().with_name("spark") / f"{hashlib.sha256(install.encode()).hexdigest()[:12]}.jsa"


def use_if_built():
    if _archive().exists():
        os.environ.setdefault("SPARK_SUBMIT_OPTS", f'"-XX:SharedArchiveFile={_archive()}" -Xlog:disable')


def _build(scratch):
    from tests.support.spark_processes import SPARK_CONF
    from turnout.pipeline.spark_session import spark_session

    os.environ["SPARK_SUBMIT_OPTS"] = f'"-XX:DumpLoadedClassList={scratch / "classes"}"'
    with spark_session("classes", "local[2]", SPARK_CONF) as spark:
        rows = spark.range(4)
        rows.mapInArrow(lambda batches: batches, rows.schema).groupBy("id").count().write.parquet(str(scratch / "rows"))
        home, class_path = map(spark._jvm.System.getProperty, ("java.home", "java.class.path"))
    _archive().parent.mkdir(parents=True, exist_ok=True)
    partial = _archive().with_suffix(".partial")
    dump = ["-Xshare:dump", f"-XX:SharedClassListFile={scratch / 'classes'}", f"-XX:SharedArchiveFile={partial}"]
    like_spark = ["-XX:+UseSerialGC", "--add-modules=jdk.incubator.vector", "-cp", class_path]
    subprocess.run([Path(home, "bin", "java"), *dump, *like_spark], capture_output=True, check=True)
    partial.rename(_archive())


if __name__ == "__main__" and not _archive().exists():
    print(f"Archiving Spark's classes into {_archive()}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        _build(Path(folder))
