"""One broker in a process of its own, and the faults that a test can cause in it."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from turnout.client.admin import AdminClient
from turnout.client.credentials import Credentials
from turnout.config.loader import is_setting_variable, load_settings
from turnout.config.settings import SPARK_CONF_PREFIX, Settings
from turnout.errors import TurnoutError
from turnout.testing.process_group import ProcessGroup
from turnout.testing.waiting import wait_until

_READY: Final = re.compile(r"^Turnout is ready: (pulsar\S+) (http\S+)\n", re.MULTILINE)
_TLS: Final = re.compile(r" serving TLS at (\S+)$", re.MULTILINE)
_PORT_KEYS: Final = {
    "pulsar": "brokerServicePort",
    "pulsar+ssl": "brokerServicePortTls",
    "http": "webServicePort",
    "https": "webServicePortTls",
}
_TIMEOUT_S: Final = 90


def _line(key: str, value: str) -> str:
    """In the file a backslash is an escape, except in a setting for Spark."""
    escaped = value if key.startswith(SPARK_CONF_PREFIX) else value.replace("\\", "\\\\")
    return f"{key}={escaped}\n"


class BrokerFailed(TurnoutError):
    """A broker did not start or stop as it was told to."""


class BrokerProcess:
    """One broker over all its restarts, with the same ports and log. Its URLs are set once it has been ready."""

    id: str
    """`host:webPort`."""
    service_url: str
    admin_url: str
    """Both as the broker's own calls would choose."""
    urls: dict[str, str]
    """By scheme."""
    credentials: Credentials
    """The broker's own, for calls to others."""
    admin: AdminClient
    _process: subprocess.Popen[bytes]

    def __init__(self, group: ProcessGroup, folder: Path, settings: Mapping[str, object]) -> None:
        self.settings = {"brokerServicePort": 0, "webServicePort": 0, **settings}
        """A change takes effect at the next start."""
        self.config_path = folder / "broker.conf"
        self.log_path = folder / "broker.log"
        self._stdout_path = folder / "stdout"
        self._group = group
        self._launched = False
        self.paused = False
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        """Whether its process exists, paused or not."""
        return self._launched and self._process.poll() is None

    def start(self) -> None:
        """Returns when clients can connect. After the first time it keeps its ports."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        if self.running:
            raise BrokerFailed(f"the broker with pid {self.pid} is already running")
        self.config_path.touch(mode=0o600)
        self.config_path.write_text("".join(_line(key, str(value)) for key, value in self.settings.items()), "utf-8")
        # These variables outrank the file, so they could point a throwaway broker at real stores.
        environment = {name: value for name, value in os.environ.items() if not is_setting_variable(name)}
        command = [sys.executable, "-m", "turnout", "broker", "--config", str(self.config_path)]
        with self._stdout_path.open("wb") as stdout, self.log_path.open("ab") as log:
            self._process = self._group.spawn(command, stdout=stdout, stderr=log, env=environment)
        self._launched, self.paused = True, False

    def wait_until_ready(self) -> None:
        try:
            ready = wait_until(self._ready_line, _TIMEOUT_S)
        except TimeoutError:
            self.kill()
            raise self._failure(f"was not ready in {_TIMEOUT_S} s") from None
        settings, _ = load_settings(Settings(), self.config_path.read_bytes(), str(self.config_path), {})
        secure = _TLS.findall(self.log()) if settings.has_tls else []
        self.urls = {url.partition(":")[0]: url for url in (*secure, ready[1], ready[2])}
        self.settings |= {_PORT_KEYS[scheme]: int(url.rpartition(":")[2]) for scheme, url in self.urls.items()}
        self.id, self.credentials = ready[2].partition("://")[2], Credentials.of_broker(settings)
        self.service_url = self.credentials.choose(ready[1], self.urls.get("pulsar+ssl")) or ready[1]
        self.admin_url = self.credentials.choose(ready[2], self.urls.get("https")) or ready[2]
        self.admin = AdminClient(self.admin_url, credentials=self.credentials)

    def kill(self) -> None:
        """As `kill -9`."""
        self._process.kill()
        self._process.wait()

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.terminate()
        return self.wait_for_exit()

    def terminate(self) -> None:
        self._process.terminate()
        self.resume()

    def wait_for_exit(self) -> int:
        try:
            return self._process.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self._failure(f"did not exit in {_TIMEOUT_S} s") from None

    def pause(self) -> None:
        """Freezes it, with its sockets open."""
        self._process.send_signal(signal.SIGSTOP)
        self.paused = True

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)
        self.paused = False

    def log(self) -> str:
        """All that it has logged, over every start."""
        return self.log_path.read_text("utf-8", errors="replace")

    def _ready_line(self) -> re.Match[str] | None:
        if not self.running:
            raise self._failure(f"exited with status {self._process.returncode} before it was ready")
        return _READY.search(self._stdout_path.read_text("utf-8", errors="replace"))

    def _failure(self, what: str) -> BrokerFailed:
        return BrokerFailed("\n".join([f"the broker {what}. Its log ends:", *self.log().splitlines()[-20:]]))
