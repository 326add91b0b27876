"""`turnout broker --processes` as an operator runs it, on embedded stores unless the settings name others."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.jvm.process import HOST, free_port, write_properties
from turnout.client.admin import AdminClient
from turnout.config.loader import is_setting_variable
from turnout.net.urls import join_hosts, local_url
from turnout.testing import wait_until

PATIENCE_S = 90


def free_port_range(count):
    """The first of that many free ports in a row."""
    while True:
        first = free_port()
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server((HOST, port)).close()
            return first


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class SupervisedBrokers:
    """The command runs in a process group of its own, as in a terminal. Leaving the context kills what is left."""

    def __init__(self, folder, count, settings=(), *flags):
        self.folder, self.count = Path(folder), count
        self.folder.mkdir(exist_ok=True)
        self.settings = {
            "clusterName": "standalone",
            "metadataStoreUrl": local_url(self.folder / "data" / "metadata.db", "sqlite"),
            "bookkeeperMetadataServiceUri": local_url(self.folder / "data" / "ledgers", "file"),
            "brokerServicePort": 0,
            "webServicePort": 0,
            **dict(settings),
        }
        self.config_path = write_properties(self.folder / "broker.conf", self.settings)
        arguments = ("broker", f"--config={self.config_path}", f"--processes={count}", *flags)
        environment = {name: value for name, value in os.environ.items() if not is_setting_variable(name)}
        with (self.folder / "stdout").open("wb") as stdout, (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "turnout", *arguments],
                stdout=stdout,
                stderr=log,
                env=environment,
                process_group=0,
            )
        self.urls = []
        """Each broker's service URL and admin URL, once they are ready."""

    @property
    def service_url(self):
        return join_hosts([service_url for service_url, _ in self.urls])

    @property
    def admin_url(self):
        return self.urls[0][1]

    @property
    def admin(self):
        return AdminClient(self.admin_url)

    def output(self):
        return (self.folder / "stdout").read_text()

    def log(self):
        return (self.folder / "log").read_text()

    def wait_until_ready(self):
        wait_until(lambda: self.output() or self.process.poll() is not None, PATIENCE_S)
        self.urls = re.findall(r"^Turnout is ready: (\S+) (\S+)$", self.output(), re.MULTILINE)
        if len(self.urls) != self.count:
            raise RuntimeError(f"the brokers did not start:\n{self.log()}")
        return self.urls

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log().count(text) >= times, PATIENCE_S, f"{text!r} in the log")

    def wait_for_exit(self):
        return self.process.wait(PATIENCE_S)

    def pid_of(self, number):
        """Of its latest start."""
        return int(re.findall(rf"broker {number} is at .* \(process (\d+)\)", self.log())[-1])

    def children(self):
        return psutil.Process(self.process.pid).children()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        children = self.children() if self.process.poll() is None else []
        self.process.kill()
        self.process.wait()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: all(map(has_ended, children)))
