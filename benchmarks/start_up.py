"""Time to the ready line and idle memory, beside a server that only sends receipts."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Final, NamedTuple

import psutil

ROUNDS: Final = 5
IDLE_S: Final = 2.0
TARGET_S, TARGET_MB = 1, 80
ENVIRONMENT: Final = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
"""An installed package has its bytecode. A clone gets it from the first start, which is not counted."""


class Start(NamedTuple):
    ready_s: float
    resident_mb: float
    idle_cpu_percent: float


def start(command: list[str]) -> Start:
    began = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=ENVIRONMENT
    ) as process:
        try:
            if "pulsar://" not in next(iter(process.stdout or ()), ""):
                raise RuntimeError(f"{command} did not start")
            ready_s, watched = time.perf_counter() - began, psutil.Process(process.pid)
            idle = watched.cpu_percent(IDLE_S)
            return Start(ready_s, watched.memory_info().rss / 1e6, idle)
        finally:
            process.terminate()


def standalone(folder: Path) -> Start:
    return start([sys.executable, "-m", "turnout", "standalone", f"--data-dir={folder}", "--port=0", "--web-port=0"])


def main() -> None:
    peer = [sys.executable, str(Path(__file__).with_name("receipt_server.py"))]
    with tempfile.TemporaryDirectory() as temporary:
        standalone(Path(temporary, "first"))
        folders = [Path(temporary, str(number)) for number in range(ROUNDS)]
        rounds = [(start(peer), standalone(folder), standalone(folder)) for folder in folders]
    medians = [Start(*map(statistics.median, zip(*starts, strict=True))) for starts in zip(*rounds, strict=True)]
    print(f"Median of {ROUNDS} starts. Targets: ready in {TARGET_S} s, {TARGET_MB} MB when idle")
    print(f"{'':24}{'ready s':>8}{'ratio':>7}{'MB':>7}{'ratio':>7}{'idle CPU %':>12}")
    bare = medians[0]
    for name, each in zip(("receipts only", "Turnout, new folder", "Turnout, used folder"), medians, strict=True):
        print(
            f"{name:24}{each.ready_s:8.2f}{each.ready_s / bare.ready_s:7.1f}"
            f"{each.resident_mb:7.0f}{each.resident_mb / bare.resident_mb:7.1f}{each.idle_cpu_percent:12.1f}"
        )
