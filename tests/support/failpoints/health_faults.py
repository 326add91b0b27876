"""Fills disks and stalls the event loop, and has copy jobs run without a JVM. A fault lasts while its file exists."""

import errno
import os
import shutil
import time
from pathlib import Path


def install(folder):
    from turnout.server.loop_monitor import LoopMonitor
    from turnout.storage.files.store import FileStorage

    folder, create, usage, beat = Path(folder), FileStorage._create_files, shutil.disk_usage, LoopMonitor._beat

    def create_if_room(storage, paths):
        if (folder / "full").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return create(storage, paths)

    def shrunk_usage(path):
        return usage(path)._replace(free=2**20) if (folder / "nearly-full").exists() else usage(path)

    def slow_beat(monitor):
        beat(monitor)
        if (folder / f"stall-{os.getpid()}").exists():
            monitor._loop.call_soon(time.sleep, 0.15)

    FileStorage._create_files, shutil.disk_usage, LoopMonitor._beat = create_if_room, shrunk_usage, slow_beat


def install_in_copy_job(_):
    import in_process_copy

    in_process_copy.install()
