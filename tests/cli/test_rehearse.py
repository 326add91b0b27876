import os
import signal
import subprocess
import sys

import psutil
import pytest

from turnout.testing import wait_until

COMMAND = [sys.executable, "-m", "turnout", "rehearse", "--topics=1", "--rate=100"]
MOVES = ["transfer", "storage switch", "region outage", "carry and rollback"]
DOUBLES_A_MESSAGE = """
import sys

if "broker" in sys.orig_argv:
    from turnout.log.appender import Appender

    append, planted = Appender.append, []

    def append_twice(self, entries, stored):
        append(self, entries, stored)
        if entries and not planted:
            planted.append(True)
            append(self, entries[-1:], lambda *_: None)

    Appender.append = append_twice
"""

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]


def counts(printed):
    """By move: lost, duplicated, reordered."""
    return {move: line.split()[-3:] for move in MOVES for line in printed.splitlines() if line.startswith(f"{move}  ")}


@pytest.mark.soak
def test_a_rehearsal_passes_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        COMMAND, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert counts(done.stdout) == {move: ["0", "0", "0"] for move in MOVES}
    assert "The audit found no difference" in done.stdout
    assert list(tmp_path.glob("turnout-*")) == []


@pytest.mark.soak
def test_a_planted_fault_fails_it(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(DOUBLES_A_MESSAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    done = subprocess.run(COMMAND, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    assert counts(done.stdout)["transfer"][1] != "0"


def test_ctrl_c_leaves_nothing_running(tmp_path):
    with subprocess.Popen(
        COMMAND, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as run:
        next(line for line in run.stderr if "goes to broker" in line)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        run.stderr.read()
    assert (run.returncode, len(children) > 4) == (1, True)
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children))
    assert list(tmp_path.glob("turnout-*")) == []
