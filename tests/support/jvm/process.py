"""One Java process that can be stopped, killed, paused and started again."""

import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

from tests.support.jvm import jars
from turnout.runtime.java import find_java

HOST = "127.0.0.1"
PATIENCE_S = 150

_OPENED = (
    *(f"java.base/{name}" for name in ("java.io", "java.nio", "java.util.zip", "sun.net")),
    *(f"java.base/jdk.internal.{name}" for name in ("misc", "platform")),
    "java.management/sun.management",
    "jdk.management/com.sun.management.internal",
)
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_ports = random.SystemRandom()
_handed_out = set()


def free_port():
    """Below the range that the kernel hands out, so the port is still free when a server comes back to it."""
    while True:
        port = _ports.randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def write_properties(path, properties):
    lines = (f"{key}={str(value).lower() if isinstance(value, bool) else value}\n" for key, value in properties.items())
    path.write_text("".join(lines))
    return path


class Jvm:
    """Everything that it prints goes to `log`. With `full_speed`, it starts slower and runs faster."""

    def __init__(self, folder, jar_set, *arguments, memory_mb=256, full_speed=False, log_level="warn", properties=()):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "output.log"
        self.process = None
        self._guard = None
        classpath = jars.folder_of(jar_set) / "*"
        self._command = [
            find_java(),
            f"-Xmx{memory_mb}m",
            f"-XX:MaxDirectMemorySize={memory_mb}m",
            *(() if full_speed else _QUICK_START),
            *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED),
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dio.netty.tryReflectionSetAccessible=true",
            f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties')}",
            f"-Dlog.level={log_level}",
            *(f"-D{name}={value}" for name, value in dict(properties).items()),
            *("-cp", classpath, *arguments),
        ]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self, **pipes):
        self.kill()
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | pipes
            self.process = subprocess.Popen(self._command, cwd=self.folder, start_new_session=True, **streams)
        # The pipe closes however this process ends, so not even `kill -9` of a test run leaves a JVM behind.
        guard = ["sh", "-c", f"read _; kill -9 {self.process.pid}"]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)

    def is_ready(self):
        raise NotImplementedError

    def wait_until_ready(self):
        deadline = time.monotonic() + PATIENCE_S
        while not self.is_ready():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start. {self.last_words()}")
            time.sleep(0.05)

    def start(self):
        """Starts it, or starts it again on the same ports and data, and waits until it serves."""
        if not self.running:
            self.launch()
        self.resume()
        self.wait_until_ready()
        return self

    def run(self):
        """For a command that ends by itself. Returns what it printed."""
        self.launch()
        try:
            status = self.process.wait(PATIENCE_S)
        finally:
            self.kill()
        if status:
            raise RuntimeError(f"Java ended with status {status}. {self.last_words()}")
        return self.log.read_text(errors="replace")

    def stop(self):
        """Lets it shut down in good order."""
        if self.running:
            self.resume()
            self.process.terminate()
            self.process.wait(PATIENCE_S)
        self.kill()

    def kill(self):
        for process in (self._guard, self.process):
            if process:
                with process:
                    process.kill()
        self._guard = self.process = None

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def last_words(self):
        return f"The end of {self.log}:\n{self.log.read_text(errors='replace')[-4000:]}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
