"""The further brokers of `standalone --brokers N`. Each is a process that ends with the first."""

import asyncio
import logging
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress

from turnout.errors import BadSettings
from turnout.server.process import READY

log = logging.getLogger(__name__)


async def start_extra_brokers(count: int, arguments: list[str], exits: AsyncExitStack) -> None:
    command = [sys.executable, "-m", "turnout", "standalone", *arguments, "--companion"]
    pipe, processes = asyncio.subprocess.PIPE, list[asyncio.subprocess.Process]()
    exits.push_async_callback(_stop, processes)
    for _ in range(count):
        # In a session of its own, so that Ctrl-C reaches only the first broker, which then stops the rest in order.
        processes.append(
            await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
        )
    for process in processes:
        line = (await process.stdout.readline()).decode() if process.stdout else ""
        if not line.startswith(READY):
            raise BadSettings("one of the further brokers did not start. Its error stands above")
        log.info("a further broker is at%s (process %d)", line.removeprefix(READY).rstrip(), process.pid)


async def stop_with_parent(_: AsyncExitStack) -> None:
    """However the parent dies, the pipe from it closes."""

    def stop() -> None:
        loop.remove_reader(sys.stdin.fileno())
        os.kill(os.getpid(), signal.SIGTERM)

    loop = asyncio.get_running_loop()
    loop.add_reader(sys.stdin.fileno(), stop)


async def _stop(processes: list[asyncio.subprocess.Process]) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            process.terminate()
    for process in processes:
        await process.wait()
