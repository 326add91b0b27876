"""One Spark for all the seeds of a run. It audits them, and runs copy jobs over Spark Connect."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

from tests.support.jvm.process import free_port
from tests.support.spark_processes import SPARK_CONF
from turnout.pipeline.audit.job import compare_clusters
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.pipeline.spark_session import spark_session


class Spark:
    def __init__(self, starting, port):
        self._starting, self._port = starting, port

    def connect_url(self):
        self._starting.result()
        return f"sc://127.0.0.1:{self._port}"

    def audit(self, one, other, scope, wait_s):
        """Returns how many messages the regions have in common, and their differences."""
        ends = Endpoint(one.admin_url), Endpoint(other.admin_url)
        report = compare_clusters(self._starting.result, *ends, scope, wait_s)
        found = [f"audit: {each.kind}: {each}" for topic in report.topics for each in topic.differences]
        return sum(topic.matched for topic in report.topics), found or ([] if report.passed else ["the audit failed"])


@contextmanager
def shared_spark():
    """It starts while the first seeds run."""
    conf = SPARK_CONF | {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port := free_port()),
        "spark.connect.session.manager.defaultSessionTimeout": "3m",
    }
    with mock.patch.dict(os.environ), ExitStack() as stack, ThreadPoolExecutor(1) as background:
        yield Spark(background.submit(stack.enter_context, spark_session("chaos", "local[2]", conf)), port)
