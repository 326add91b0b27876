"""Runs the copy job as a process of its own. A broker never holds a JVM."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from subprocess import PIPE
from typing import Final

import msgspec

from turnout.model.errors import TurnoutError
from turnout.model.jobs import CopyJob, CopyOutcome

_LONGEST_LINE_BYTES: Final = 2**20
_EXIT_S: Final = 10.0


class JobFailed(TurnoutError):
    pass


async def run_copy_job(job: CopyJob) -> AsyncGenerator[CopyOutcome]:
    """The job goes in on standard input, since it may hold credentials. It exits when that input ends, so it
    cannot outlive this broker."""
    command = (sys.executable, "-m", "turnout.pipeline.copy_job")
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=_LONGEST_LINE_BYTES
    )
    if not (process.stdin and process.stdout and process.stderr):
        raise JobFailed("the Spark job has no pipes")
    last_words: deque[bytes] = deque(maxlen=2)
    listening = asyncio.create_task(_keep_tail(process.stderr, last_words))
    try:
        process.stdin.write(msgspec.json.encode(job) + b"\n")
        async for line in process.stdout:
            yield msgspec.json.decode(line, type=CopyOutcome)
        if status := await process.wait():
            await asyncio.wait([listening], timeout=1)
            said = b"".join(last_words).decode(errors="replace").strip().rpartition("\n")[2][:300]
            raise JobFailed(f"the Spark job was killed by signal {-status}" if status < 0 else f"Spark failed: {said}")
    finally:
        listening.cancel()
        process.stdin.close()
        with suppress(ProcessLookupError):
            process.kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_S)


async def _keep_tail(stream: asyncio.StreamReader, tail: deque[bytes]) -> None:
    while data := await stream.read(4096):
        tail.append(data)
