"""Someone at a shell, who types one command after another and waits for each."""

import re
import subprocess

from tests.support.jvm.process import free_port
from turnout.server.process import READY
from turnout.testing import wait_until
from turnout.testing.process_group import ProcessGroup

_PORTS = ("6650", "6651", "8080", "8081")
_DEFAULT_URLS = {"TURNOUT_SERVICE_URL": "pulsar://localhost:6650", "TURNOUT_ADMIN_URL": "http://localhost:8080"}
_DEFAULTS = {"PULSAR_PREFIX_brokerServicePort": "6650", "PULSAR_PREFIX_webServicePort": "8080"} | _DEFAULT_URLS
_PATIENCE_S = 600


class Terminal:
    """The manual's ports may be taken, so each stands for a free one. Nothing else in a command is changed."""

    def __init__(self, folder, environment):
        self._ports = {port: str(free_port()) for port in _PORTS}
        environment = environment | {name: self.on_free_ports(value) for name, value in _DEFAULTS.items()}
        self._screen, self._group, self._typed = folder.with_suffix(".screen"), ProcessGroup(), 0
        with self._screen.open("ab") as screen:
            self._shell = self._group.spawn(
                ["bash"], stdin=subprocess.PIPE, stdout=screen, stderr=screen, env=environment
            )
        self.type(f"cd '{folder}'")

    @property
    def screen(self):
        return self._screen.read_text(errors="replace")

    def type(self, command):
        """It must exit with 0, or as its comment says. One that ends in `&` must become ready."""
        self._typed += 1
        servers, prompt = self.screen.count(READY), rf"\[{self._typed}: (\d+)\]"
        then = f'echo "[{self._typed}: $?]"'
        self._shell.stdin.write(f"{self.on_free_ports(command)}\n{then}\n".encode())
        self._shell.stdin.flush()
        try:
            status = wait_until(lambda: re.search(prompt, self.screen), _PATIENCE_S)[1]
            if command.endswith("&"):
                wait_until(lambda: self.screen.count(READY) > servers, _PATIENCE_S)
        except TimeoutError:
            raise AssertionError(f"`{command}` hangs:\n{self.screen[-3000:]}") from None
        expected = said[1] if (said := re.search(r"# exits (\d)", command)) else "0"
        assert status == expected, f"`{command}` exits with {status}:\n{self.screen[-3000:]}"

    def forget_default_urls(self):
        """As for a reader whose cluster is on other machines: a command fails unless it is told where that is.

        The variables get values that are not URLs. Unset, they would send commands to whatever has the default ports.
        """
        self.type("export " + " ".join(f"{name}=the-page-must-set-{name}" for name in _DEFAULT_URLS))

    def close(self):
        self._group.close()
        self._shell.stdin.close()

    def on_free_ports(self, text):
        return re.sub(rf"\b({'|'.join(_PORTS)})\b", lambda found: self._ports[found[0]], text)
