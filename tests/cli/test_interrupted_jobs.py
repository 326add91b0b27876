"""Ctrl-C ends a Spark job with a line or two, whether the JVM is starting or working."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.support.spark_processes import Process, pipeline
from tests.support.switching import SMALL_LEDGERS, produce
from turnout.testing import standalone, wait_until

pytestmark = [pytest.mark.jvm, pytest.mark.soak, pytest.mark.timeout(600)]


@pytest.mark.parametrize(("job", "moment"), [("backup", "starting"), ("backup", "copying"), ("audit", "starting")])
def test_ctrl_c_prints_no_stack_trace(job, moment, tmp_path):
    vault = tmp_path / "vault"
    flags = ("--to", f"file://{vault}", "--max-rate", "20K") if job == "backup" else ("--save", tmp_path / "saved.zip")
    with standalone(settings=SMALL_LEDGERS) as cluster:
        produce(cluster, "orders", [os.urandom(2000) for _ in range(200)])
        with Process(pipeline(job, "--source", cluster.admin_url, *flags), tmp_path / "job.log") as running:

            def jvms():
                with suppress(psutil.NoSuchProcess):  # The child that asks for Java's version ends at once.
                    return [
                        it for it in psutil.Process(running.popen.pid).children() if "pyspark-shell" in it.cmdline()
                    ]

            running.wait_for(jvms if moment == "starting" else lambda: any(vault.rglob("*-0")))
            (jvm,) = wait_until(jvms)  # A launcher's command line is empty while it replaces itself with the next.
            running.popen.send_signal(signal.SIGINT)
            assert running.popen.wait(120) == 1
            wait_until(lambda: not jvm.is_running() or jvm.status() == psutil.STATUS_ZOMBIE, 120)
    printed = running.log.read_text()
    assert "Aborted!" in printed
    assert ("The backup was interrupted" in printed) == (job == "backup")
    assert [word for word in ("Traceback", "Exception", "\tat ") if word in printed] == [], printed
