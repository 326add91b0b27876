"""Real processes and a real refusal to write, for the tests of both embedded stores."""

import asyncio
import os
import resource
import signal
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

from tests.support.waiting import until


class Child:
    def __init__(self, process):
        self._process = process

    async def line(self):
        return (await self._process.stdout.readline()).decode().strip()

    async def rest(self):
        """Waits for the process to end, and returns the lines not yet read."""
        lines = (await self._process.stdout.read()).decode().splitlines()
        await self._process.wait()
        return lines

    def go(self):
        self._process.stdin.write(b"\n")

    async def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        await self.paused()

    async def paused(self):
        await until(lambda: psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process.returncode is None:
            self._process.kill()


@asynccontextmanager
async def child(function, *arguments):
    """Runs an async function of a test module in a process of its own. The arguments arrive as text."""
    module, name = function.__module__, function.__name__
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-u", "-c", f"import asyncio, sys, {module}; asyncio.run({module}.{name}(*sys.argv[1:]))"),
        *map(str, arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        yield Child(process)
    finally:
        Child(process).kill()
        await process.communicate()


@contextmanager
def full_disk(room_bytes=4096):
    """No file of this process can be written beyond `room_bytes`. Unlike a small file system, this needs no root."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def flip(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
