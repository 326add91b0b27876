"""Child processes that cannot outlive the process that started them."""

import subprocess
from collections.abc import Sequence
from typing import Any, Final

# The guard's input ends when its parent closes it or dies, however that happens. The kernel sends SIGHUP to an
# orphaned group with a paused member, which the guard must outlive.
_GUARD: Final = "trap '' HUP INT TERM; read line; kill -s KILL 0"


class ProcessGroup:
    """Closing it kills its members, and whatever they started."""

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._members: list[subprocess.Popen[bytes]] = []

    def spawn(self, command: Sequence[str], stdin: int = subprocess.DEVNULL, **options: Any) -> subprocess.Popen[bytes]:
        """`options` are those of `subprocess.Popen`."""
        process = subprocess.Popen(command, stdin=stdin, process_group=self._guard.pid, **options)
        self._members = [member for member in self._members if member.poll() is None] + [process]
        return process

    def close(self) -> None:
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        for member in self._members:
            member.kill()
            member.wait()
