"""Loaded into brokers, and into the copy jobs that they start, by `world.planted`."""

import os
import sys
from pathlib import Path

if "broker" in sys.orig_argv:
    import planted_disk
    import planted_metadata
    import planted_removals

    config = Path(sys.orig_argv[-1])
    os.environ["CHAOS_COPY"] = "spark" if "pipeline.master=sc://" in config.read_text() else "alone"
    planted_disk.keep_log_writable()
    planted_disk.mark_syncs()
    planted_metadata.plant(config.parent)
    planted_removals.remove(os.environ.get("CHAOS_WITHOUT"))
elif "turnout.pipeline.copy_job" in sys.orig_argv and os.environ.get("CHAOS_COPY") == "alone":
    import planted_copy
    import planted_disk

    planted_disk.mark_syncs()
    planted_copy.plant()
