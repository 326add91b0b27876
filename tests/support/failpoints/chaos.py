"""What a chaos run needs in each broker. Its faults are files in the folder of the broker's settings."""

import os
import sys
from pathlib import Path


def install(removed_safeguard):
    import metadata_faults
    import safeguard_removal
    import synced_bytes

    config = Path(sys.orig_argv[-1])
    if "pipeline.master=sc://" not in config.read_text():
        os.environ["CHAOS_BROKER"] = str(config.parent)
    synced_bytes.keep_log_writable()
    synced_bytes.install(config.parent)
    metadata_faults.install(config.parent)
    safeguard_removal.install(removed_safeguard)


def install_in_copy_job(_):
    if folder := os.environ.get("CHAOS_BROKER"):
        import in_process_copy
        import synced_bytes

        synced_bytes.install(Path(folder))
        in_process_copy.install()
