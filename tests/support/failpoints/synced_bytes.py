"""Notes on each file how much of it has been synced, so that a power cut can drop the rest."""

import os
import subprocess
import sys
import time
from contextlib import suppress

SYNCED = "user.synced-bytes"
"""An extended attribute: every process sees it, and it goes with its file."""


def install(folder):
    """A sync does not begin while `slow` is in the folder."""

    def marking(write):
        def write_marked(file, *rest):
            with suppress(FileExistsError):
                os.setxattr(file, SYNCED, b"0", os.XATTR_CREATE)
            return write(file, *rest)

        return write_marked

    def sync_marked(file, sync=os.fdatasync):
        while (folder / "slow").exists():
            time.sleep(0.01)
        size = os.fstat(file).st_size
        sync(file)
        with suppress(OSError):  # No process with this failpoint has written to it.
            if size > int(os.getxattr(file, SYNCED)):
                os.setxattr(file, SYNCED, b"%d" % size)

    os.pwrite, os.pwritev, os.fdatasync = marking(os.pwrite), marking(os.pwritev), sync_marked


def keep_log_writable():
    """A full disk is a limit on this process's files, so another process writes its log."""
    sys.log_writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=sys.stderr)
    os.dup2(sys.log_writer.stdin.fileno(), sys.stderr.fileno())
