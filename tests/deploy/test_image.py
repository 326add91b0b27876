"""The Dockerfile's files give a whole Turnout, and its entry point serves. Its base images are not fetched."""

import contextlib
import shlex
import subprocess

import pytest

from tests.deploy import image
from tests.docs.installs import FALLBACK_WARNING, build_wheel, install
from tests.docs.terminal import Terminal

pytestmark = [pytest.mark.compat, pytest.mark.jvm, pytest.mark.timeout(900)]


def test_the_entry_point_serves_clients_and_spark_and_keeps_its_data_over_a_stop(tmp_path):
    image.copy_sources(tmp_path)
    venv = install(build_wheel(tmp_path / "source", tmp_path / "wheels"), tmp_path / "venv", borrowing=True)
    subprocess.run([venv / "bin/python", "-I", "-c", "import turnout.kernels.compiled"], check=True)
    [volume] = image.instructions("VOLUME")
    start = shlex.join(str(tmp_path / "volume") if word == volume else word for word in image.command())
    environment = image.environment(venv / "bin")
    assert environment["bindAddress"] == "0.0.0.0"
    (home := tmp_path / "home").mkdir()
    with contextlib.closing(Terminal(home, environment | {"bindAddress": "127.0.0.1"})) as terminal:
        terminal.type(f"{start} &")
        terminal.type("turnout admin topics create-subscription orders -s billing")
        terminal.type("turnout client produce orders -m one,two,three")
        terminal.type("kill $! && wait $!")
        terminal.type(f"{start} &")
        terminal.type("turnout pipeline audit --source http://localhost:8080 --save fingerprint.zip")
        terminal.type("turnout client consume orders -s billing -n 3")
        assert "content:three" in terminal.screen
        assert FALLBACK_WARNING not in terminal.screen
        terminal.type("kill $! && wait $!")
    assert [path.name for path in home.iterdir()] == ["fingerprint.zip"]  # All else is on the volume.
