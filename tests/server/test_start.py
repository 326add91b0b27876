"""`turnout standalone` as a user starts it."""

import contextlib
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.support.peer import Peer, said
from turnout.client.admin import AdminClient, AdminError

TURNOUT = [sys.executable, "-m", "turnout"]
FREE_PORTS = ["--port", "0", "--web-port", "0"]
READY = re.compile(r"Turnout is ready: (pulsar://127\.0\.0\.1:\d+) (http://127\.0\.0\.1:\d+)\n")


@contextlib.contextmanager
def serving(folder, *flags):
    command = [*TURNOUT, "standalone", *FREE_PORTS, *flags]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = READY.fullmatch(process.stdout.readline())
            assert ready, process.stderr.read()
            yield process, *ready.groups()
        finally:
            process.kill()


def refusal(folder, *arguments):
    """The one line of a start that fails."""
    result = subprocess.run([*TURNOUT, *arguments], cwd=folder, capture_output=True, text=True, timeout=90, check=False)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def test_clients_can_connect_at_the_ready_line_and_find_their_data_after_a_stop(tmp_path):
    with serving(tmp_path) as (process, service_url, _), contextlib.closing(Peer(service_url)) as peer:
        peer.subscribe("t", permits=0).produce("t")
        peer.send("kept")
        process.send_signal(signal.SIGINT)
        output, log = process.communicate(timeout=90)
        assert (process.returncode, output, "Traceback" in log) == (0, "", False)
    with serving(tmp_path) as (_, service_url, admin_url), contextlib.closing(Peer(service_url)) as peer:
        assert said(peer.subscribe("t").take(1)) == ["kept"]
        assert AdminClient(admin_url).get("/clusters/standalone")["brokerServiceUrl"] == service_url
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_file_saved_on_windows_takes_effect_with_one_warning_for_the_rest(tmp_path):
    text = "clusterName = blue \r\nbrokerDeduplicationEnabled=True\r\nnumIOThreads=2\r\nenableBusyWait=True"
    text += "\r\nnumAcceptorThreads=1"  # That is Pulsar's default.
    (tmp_path / "my broker.conf").write_bytes(text.encode("utf-8-sig"))
    with serving(tmp_path, "--config", "my broker.conf", "--data-dir", "a #1 50%") as (process, _, admin_url):
        assert AdminClient(admin_url).get("/clusters") == ["blue"]
        assert AdminClient(admin_url).get("/namespaces/public/default/deduplication", applied=True) is True
        assert process.stderr.readline().endswith("no effect in Turnout: numIOThreads, enableBusyWait\n")
    assert (tmp_path / "a #1 50%" / "metadata.db").exists()


def test_variables_as_pulsars_helm_chart_gives_them_close_the_broker(tmp_path, monkeypatch):
    secret = "c2VjcmV0" * 8
    monkeypatch.setenv("authenticationEnabled", "true")
    monkeypatch.setenv("authenticationProviders", "org.apache.pulsar.broker.authentication.AuthenticationProviderToken")
    monkeypatch.setenv("tokenSecretKey", f"data:;base64,{secret}")
    with serving(tmp_path) as (process, _, admin_url):
        with pytest.raises(AdminError, match="needs a token"):
            AdminClient(admin_url).get("/clusters")
        process.terminate()
        assert secret not in process.communicate(timeout=90)[1]


@pytest.mark.parametrize("flag", ["--port", "--web-port"])
def test_a_busy_port_gets_one_line_and_changes_nothing(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(tmp_path, "standalone", *FREE_PORTS, flag, str(port))
    assert f"port {port} on 127.0.0.1 is in use. Choose another with {flag}" in line
    assert list(tmp_path.iterdir()) == []


def test_a_data_folder_from_a_newer_version_gets_one_line_and_is_left_as_it_was(tmp_path):
    with serving(tmp_path) as (process, _, _):
        process.terminate()
        process.wait()
    with contextlib.closing(sqlite3.connect(database := tmp_path / "data" / "metadata.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert re.search("written by a newer Turnout .* Upgrade Turnout", refusal(tmp_path, "standalone", *FREE_PORTS))
    assert database.read_bytes() == before


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        ({}, ["broker", "--config", "gone.conf"], "cannot read gone.conf"),
        ({"b.conf": "clusterName=a"}, ["broker", "--config", "b.conf"], "does not set metadataStoreUrl"),
        ({"data/metadata.db": "not a database " * 99}, ["standalone", *FREE_PORTS], "metadata.db"),
        ({"data/ledgers/notes.txt": ""}, ["standalone", *FREE_PORTS], "holds other files"),
        ({"file": ""}, ["standalone", *FREE_PORTS, "--data-dir", "file/data"], "file/data"),
    ],
)
def test_other_failed_starts_get_one_line_too(tmp_path, files, arguments, cause):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cause in refusal(tmp_path, *arguments)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs Linux")
def test_a_ready_line_that_meets_a_full_disk_gets_one_line(tmp_path):
    with open("/dev/full", "wb") as full:
        command = [*TURNOUT, "standalone", *FREE_PORTS]
        result = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "Error: cannot write to standard output: No space left on device"
    assert "Traceback" not in result.stderr
