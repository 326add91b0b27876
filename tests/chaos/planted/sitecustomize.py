"""Loaded into brokers, and into the copy jobs that they start, by `world.planted`."""

import os
import sys
from pathlib import Path

if "broker" in sys.orig_argv:
    import planted_disk
    import planted_metadata
    import planted_removals

    config = Path(sys.orig_argv[-1])
    if "pipeline.master=sc://" not in config.read_text():
        os.environ["CHAOS_BROKER"] = str(config.parent)
    planted_disk.keep_log_writable()
    planted_disk.mark_syncs(config.parent)
    planted_metadata.plant(config.parent)
    planted_removals.remove(os.environ.get("CHAOS_WITHOUT"))
elif "turnout.pipeline.copy.job" in sys.orig_argv and "CHAOS_BROKER" in os.environ:
    import planted_copy
    import planted_disk

    planted_disk.mark_syncs(Path(os.environ["CHAOS_BROKER"]))
    planted_copy.plant()
