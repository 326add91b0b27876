"""`--wait` and `--watch` against scripted statuses: failures, a broker that is away, a slow copy."""

import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.scripted_http import HANG_UP, scripted_http
from turnout.cli import status_polling, switch_progress

FAILED = {"topic": "persistent://a/b/c", "ledgerId": 7, "kind": "data", "reason": "checksum \x1b[2J"}


def status(phase, done_mb=0, **more):
    progress = {"ledgersDone": done_mb, "ledgersTotal": 100, "bytesDone": done_mb * 2**20, "bytesTotal": 100 * 2**20}
    return {"activeCluster": "ssd", "epoch": 1, "phase": phase, "failedLedgers": [], "progress": progress} | more


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(status_polling, "POLL_S", 0)


def test_waiting_outlasts_a_broker_that_is_away(admin_at, tmp_path):
    (tmp_path / "token").write_text("t0k\n")
    with scripted_http(
        (202, status("BUILD")),
        (200, status("BUILD", 1, waitingFor="broker b:1")),
        HANG_UP,
        (503, {"reason": "no leader"}),
        (200, status("PROMOTE", 100)),
        (200, status("ROLLBACK_WINDOW", 100)),
    ) as server:
        login = f"--auth-plugin token --auth-params file:{tmp_path}/token"
        result = admin_at(server.url).run(f"{login} --json bookie-clusters evacuate --source hdd --max-rate 50M --wait")
    assert json.loads(server.requests[0].body) == {"source": "hdd", "maxBytesPerSecond": 50 * 2**20}
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer t0k"}
    first, _, away, last = result.stderr.splitlines()
    assert first == "BUILD (copying ledgers): 1 of 100 ledgers, 1.0 MiB of 100.0 MiB, waiting for broker b:1"
    assert away.endswith("waiting for the broker (no leader)")
    assert last.startswith("PROMOTE")
    assert json.loads(result.stdout) == status("ROLLBACK_WINDOW", 100)


def test_waiting_ends_at_a_refusal_or_a_long_absence(admin_at, monkeypatch):
    monkeypatch.setattr(status_polling, "AWAY_LIMIT_S", -1)
    with scripted_http((403, {"reason": "superusers only"}), HANG_UP) as server:
        assert admin_at(server.url).fails("bookie-clusters status --watch") == "Error: superusers only"
        assert "does not stop the switch" in admin_at(server.url).fails("bookie-clusters status --watch")


@pytest.mark.parametrize("end", [status("ROLLBACK_WINDOW", failedLedgers=[FAILED]), status("DONE_WITH_FAILURES")])
def test_failed_ledgers_fail_the_wait(admin_at, end):
    with scripted_http((202, status("BUILD")), (200, end)) as server:
        result = admin_at(server.url).run("bookie-clusters retry --wait", 1)
    assert "were not moved" in result.stderr
    assert (r"checksum \u001b[2J" in result.stdout) == bool(end["failedLedgers"])


def test_time_left_leaves_out_the_wait_for_the_first_bytes():
    pace = switch_progress.TimeEstimate()
    steps = [("BUILD", 0, 0), ("BUILD", 0, 50), ("BUILD", 10, 60), ("BUILD", 20, 62), ("PROMOTE", 30, 63)]
    assert [pace.left_s(status(phase, done), now_s) for phase, done, now_s in steps] == [None, None, None, 16, None]


def test_a_terminal_gets_a_bar_with_bytes_and_time_left():
    steps = [status("BUILD", done, waitingFor="[red]x") for done in (0, 10, 50)] + [status("DONE")]
    screen, terminal = pty.openpty()
    with scripted_http(*((200, step) for step in steps)) as server, open(screen, "rb", buffering=0) as output:
        words = ["-m", "turnout", "admin", "--admin-url", server.url, "bookie-clusters", "status", "--watch"]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "160", "PYTHONUTF8": "1"}
        with subprocess.Popen([sys.executable, *words], stderr=terminal, stdout=terminal, env=environment) as process:
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
                while chunk := output.read(4096):
                    shown += chunk
    assert process.returncode == 0
    for part in ("━", "50.0 MiB of 100.0 MiB", " left", "waiting for [red]x"):
        assert part in shown.decode()
