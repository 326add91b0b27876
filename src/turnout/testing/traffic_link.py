"""The test's end of a traffic process."""

import contextlib
import json
import select
import subprocess
import sys
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from turnout.model.errors import TurnoutError
from turnout.testing.history import Event
from turnout.testing.process_group import ProcessGroup
from turnout.testing.workload import Workload


class TrafficFailed(TurnoutError):
    """The clients could not do their part, so there is no whole history to judge."""


class TrafficPipe:
    def __init__(self, workload: Workload) -> None:
        self._stderr_path = Path(workload.events_path).with_suffix(".stderr")
        self._decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
        self._unfinished = b""
        with contextlib.ExitStack() as stack:
            self._events = stack.enter_context(Path(workload.events_path).open("w+b", buffering=0))
            group = stack.enter_context(contextlib.closing(ProcessGroup()))
            with self._stderr_path.open("wb") as stderr:
                command = [sys.executable, "-m", "turnout.testing.traffic_process"]
                self._process = group.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
            self._orders = stack.enter_context(cast(IO[bytes], self._process.stdin))
            self._answers = stack.enter_context(cast(IO[bytes], self._process.stdout))
            self._orders.write(msgspec.json.encode(workload) + b"\n")
            self._resources = stack.pop_all()

    def order(self, name: str, timeout_s: float) -> Any:
        with contextlib.suppress(BrokenPipeError):
            self._orders.write(f"{name}\n".encode())
            self._orders.flush()
        poller = select.poll()
        poller.register(self._answers, select.POLLIN)
        if not poller.poll(timeout_s * 1000):
            raise TrafficFailed(f"the clients did not finish {name!r} in {timeout_s:g} s")
        if not (answer := self._answers.readline()):
            self._process.wait()
            self.check_alive()
        return json.loads(answer)

    def new_events(self) -> list[Event]:
        lines, _, self._unfinished = (self._unfinished + self._events.read()).rpartition(b"\n")
        return self._decoder.decode_lines(lines)

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            tail = self._stderr_path.read_text("utf-8", errors="replace").splitlines()[-12:]
            raise TrafficFailed("\n".join([f"the clients' process ended with status {status}:", *tail]))

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()
