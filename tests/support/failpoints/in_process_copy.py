"""Has a copy job run its tasks in its own process. The copying and checking are real; no JVM schedules them."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

from msgspec.structs import replace

from turnout.pipeline.copy import job as copy_job

_LEDGERS_PER_TASK = 8


def install():
    def run(spark, job, report):
        for first in range(0, len(job.ledgers), _LEDGERS_PER_TASK):
            report(copy_job._execute(None, replace(job, ledgers=job.ledgers[first : first + _LEDGERS_PER_TASK])))

    copy_job.run = run
    sys.modules["turnout.pipeline.spark_session"] = SimpleNamespace(spark_session=lambda *_: nullcontext())
