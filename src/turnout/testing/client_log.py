"""The official client's log, which is the only place where it tells of errors that it retried and of reconnects."""

import atexit
import functools
import os
import re
import tempfile
from pathlib import Path
from typing import Final

from turnout.errors import TurnoutError

_ERROR: Final = re.compile(r"^\S+ \S+ ERROR ")
_RECONNECT: Final = re.compile(r"Schedule reconnection")


@functools.cache
def process_log_path() -> Path:
    """The client library has one logger for the whole process, so all clients share one file."""
    descriptor, name = tempfile.mkstemp(prefix="turnout-client-", suffix=".log")
    os.close(descriptor)
    atexit.register(Path(name).unlink, missing_ok=True)
    return Path(name)


class ClientLog:
    """What is written to a client's log file from now on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start = path.stat().st_size
        self._frozen: list[str] | None = None

    def freeze(self) -> None:
        """Keeps the lines so far, and needs the file no longer."""
        self._frozen = self.lines()

    def lines(self) -> list[str]:
        if self._frozen is not None:
            return self._frozen
        with self.path.open("rb") as file:
            file.seek(self._start)
            return file.read().decode(errors="replace").splitlines()

    @property
    def errors(self) -> list[str]:
        return list(filter(_ERROR.search, self._evidence()))

    @property
    def reconnects(self) -> int:
        """Attempts by a producer, consumer or reader to attach again."""
        return sum(1 for line in self._evidence() if _RECONNECT.search(line))

    def _evidence(self) -> list[str]:
        """Every connection is logged, so an empty log would pass for a clean run while proving nothing."""
        if not (lines := self.lines()):
            raise TurnoutError("no client has connected, or one made earlier in this process set another logger")
        return lines
