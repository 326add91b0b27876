"""`make run` installs Java only with consent. Here `sudo` and `apt-get` are scripts that record their calls."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT


@pytest.fixture
def ensure_java(tmp_path):
    """On a machine with apt and a sudo that needs no password, but with no Java. Returns the status and the calls."""
    (calls := tmp_path / "calls").touch()
    java = "#!/bin/sh\\necho 'openjdk version \\\"21\\\"' >&2"
    for name, body in {
        "id": "echo 1000",
        "sudo": f'echo "$@" >> {calls}; [ "$1" = -n ] || exec "$@"',
        "apt-get": f'printf "{java}" > {tmp_path}/java; {shutil.which("chmod")} +x {tmp_path}/java',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    def run(*flags, typed=None):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, (typed or "").encode())
        done = subprocess.run(
            [tmp_path / "sh", ROOT / "scripts" / "ensure-installed.sh", "java", sys.executable, *flags],
            stdin=subprocess.DEVNULL if typed is None else terminal,
            env={"PATH": str(tmp_path)},
            capture_output=True,
            text=True,
            check=False,
        )
        os.close(keyboard), os.close(terminal)
        return done, calls.read_text()

    return run


@pytest.mark.parametrize("typed", [None, "\n", "no\n", "\x04"], ids=["no terminal", "enter", "no", "end of input"])
def test_without_consent_it_only_prints_the_command(ensure_java, typed):
    done, calls = ensure_java(typed=typed)
    assert (done.returncode, calls) == (1, "")
    assert "To install it, run: sudo apt-get update" in done.stderr
    assert ("[y/N]" in done.stderr) == (typed is not None)


@pytest.mark.parametrize(("flags", "typed"), [((), "y\n"), (("--unattended",), None)])
def test_with_consent_it_installs_java_once(ensure_java, flags, typed):
    done, calls = ensure_java(*flags, typed=typed)
    assert done.returncode == 0, done.stderr
    assert "apt-get install -y -qq default-jre-headless" in calls
    assert ensure_java(*flags, typed=typed)[1] == calls


def test_the_test_targets_ask_too_at_a_terminal(ensure_java):
    done, calls = ensure_java("--unattended", typed="n\n")
    assert (done.returncode, calls) == (1, "")
