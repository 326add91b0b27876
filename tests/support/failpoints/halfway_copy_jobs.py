"""Holds a broker's copy job between the two halves of its ledgers, while a file named for its phase is in the folder.

The check that comes before old copies are deleted counts as CLEANUP.
"""

import os
import time
from pathlib import Path


def install_in_copy_job(folder):
    from msgspec.structs import replace

    from turnout.pipeline.copy import job as copy_job

    def run_in_halves(spark, job, report, run=copy_job.run):
        hold = Path(folder, "BUILD" if job.source else "PROMOTE" if job.ledgers[0].digest else "CLEANUP")
        if not hold.exists():
            return run(spark, job, report)
        if half := len(job.ledgers) // 2:
            run(spark, replace(job, ledgers=job.ledgers[:half]), report)
        Path(folder, "draft").write_text(str(os.getpid()))
        Path(folder, "draft").rename(f"{hold}.reached")
        while hold.exists():
            time.sleep(0.01)
        return run(spark, replace(job, ledgers=job.ledgers[half:]), report)

    copy_job.run = run_in_halves
