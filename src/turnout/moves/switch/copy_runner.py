"""Runs copy jobs in a process of their own. A broker never holds a JVM."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from subprocess import PIPE
from typing import Final, Self

import msgspec

from turnout.model.copy_job import CopyJob, CopyOutcome, JobFailed
from turnout.runtime import threads
from turnout.runtime.java import why_spark_cannot_start
from turnout.runtime.tasks import wait_at_most

_LONGEST_LINE_BYTES: Final = 4 * 2**20
_EXIT_S: Final = 10.0


class _Application:
    """The child process that holds the Spark application.

    Jobs go in on standard input, since they may hold credentials. It exits when that input ends, so it cannot outlive
    this broker.
    """

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        if not (process.stdin and process.stdout and process.stderr):
            raise JobFailed("the Spark job was started without pipes for its input and output")
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._stderr_tail: deque[bytes] = deque(maxlen=2)
        self._reading_stderr = asyncio.create_task(self._keep_tail(process.stderr))

    @classmethod
    async def start(cls) -> Self:
        # A SIGHUP that is meant to reload the broker may reach its whole process group.
        command = ("nohup", sys.executable, "-m", "turnout.pipeline.copy.job")
        pipes = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=_LONGEST_LINE_BYTES
        )
        return cls(pipes)

    def send(self, line: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    async def next_outcomes(self) -> list[CopyOutcome]:
        if (line := await self._stdout.readline()).endswith(b"\n"):
            return msgspec.json.decode(line, type=list[CopyOutcome])
        status = await self._process.wait()
        await asyncio.wait([self._reading_stderr], timeout=1)
        said = b"".join(self._stderr_tail).decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise JobFailed(f"the Spark job was killed by signal {-status}" if status < 0 else f"Spark failed: {said}")

    async def end(self, *, is_idle: bool) -> None:
        try:
            if is_idle:  # It can then sign off from its Spark master.
                self.send(b"")
                await self._wait_for_exit()
        finally:
            self._reading_stderr.cancel()
            self._stdin.close()
            with suppress(ProcessLookupError):
                self._process.kill()
        await self._wait_for_exit()

    async def _wait_for_exit(self) -> None:
        await wait_at_most(_EXIT_S, self._process.wait())

    async def _keep_tail(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(4096):
            self._stderr_tail.append(data)


class SparkCopyRunner:
    """Starting it takes seconds, so one application does the jobs of BUILD and of PROMOTE."""

    def __init__(self) -> None:
        self._application: _Application | None = None

    @property
    def is_running(self) -> bool:
        return self._application is not None

    async def why_cannot_start(self, master: str) -> str | None:
        return await threads.run_blocking(why_spark_cannot_start, master)

    async def run(self, job: CopyJob) -> AsyncGenerator[list[CopyOutcome]]:
        is_over = False
        if not self._application:
            if problem := await self.why_cannot_start(job.master):
                raise JobFailed(problem)
            self._application = await _Application.start()
        try:
            self._application.send(msgspec.json.encode(job))
            while outcomes := await self._application.next_outcomes():
                yield outcomes
            is_over = True
        finally:
            if not is_over:
                await self.stop(is_idle=False)

    async def stop(self, *, is_idle: bool) -> None:
        if application := self._application:
            self._application = None
            await application.end(is_idle=is_idle)
