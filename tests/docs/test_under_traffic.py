"""The pages on upgrading and on growing, followed as written while checked traffic runs."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.docs.installs import BARE
from tests.docs.pages import ROOT, practice_and_steps
from tests.docs.terminal import Terminal
from tests.released.conftest import release  # noqa: F401
from turnout import __version__
from turnout.testing import traffic, wait_until

pytestmark = [pytest.mark.soak, pytest.mark.jvm, pytest.mark.timeout(900)]

EVERY_TYPE = {kind.lower(): kind for kind in ("Exclusive", "Failover", "Shared", "Key_Shared")}


def provide(folder, source, *requirements):
    """Stands for a virtual environment with that source installed. Its other libraries are those of this one."""
    for requirement in requirements:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "lib"]
        subprocess.run([*pip, requirement], env=BARE, check=True)
    (program := folder / "bin/turnout").parent.mkdir(parents=True)
    words = shlex.join(["env", f"PYTHONPATH={source}:{folder}/lib", sys.executable, "-m", "turnout"])
    program.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    program.chmod(0o755)
    return program.parent


def cluster_at(terminal, folder, service_url):
    """The terminal knows which ports stand for those in the manual."""
    terminal.type(f"echo {service_url} http://localhost:8080 > urls")
    return SimpleNamespace(
        **dict(zip(("service_url", "admin_url"), Path(folder, "urls").read_text().split(), strict=True))
    )


def follow_under_traffic(terminal, cluster, steps):
    """Deduplication is off, so a message that any step stored twice would show."""
    terminal.type("turnout admin tenants create acme && turnout admin namespaces create acme/shop")
    terminal.type("turnout admin topics create-partitioned-topic acme/shop/events -p 6")
    with (
        traffic(cluster, "acme/shop/events", subscriptions=EVERY_TYPE, schema=True, batching=True) as partitioned,
        traffic(cluster, "payments", cumulative=["sub"], readers=1, rate=100) as plain,
    ):
        for command in steps:
            terminal.type(command)
            for history in (partitioned, plain):
                history.wait_for_progress(5)
    for history in (partitioned, plain):
        assert history.reread() == history.receipts
        assert history.anomalies() == []
        assert history.events.errors == []
    assert "Traceback" not in terminal.screen


@pytest.mark.parametrize("stores", ["embedded", "zookeeper"])
def test_brokers_are_upgraded_from_the_first_release_and_go_back(release, stores, request, tmp_path):  # noqa: F811
    provide(tmp_path / "work/old", release, "avro==1.12.2")  # Later code does without this library.
    environment = BARE | {"PATH": f"{provide(tmp_path / 'work/new', ROOT / 'src')}:{BARE['PATH']}"}
    if stores == "zookeeper":
        given = request.getfixturevalue("bookkeeper_settings")
        environment |= {f"PULSAR_PREFIX_{key}": value for key, value in given.items()}
    practice, steps = practice_and_steps(ROOT / "docs/how-to/upgrading.md")
    with contextlib.closing(Terminal(tmp_path / "work", environment)) as terminal:
        for command in practice:
            terminal.type(command)
        terminal.type("turnout admin brokers version")
        cluster = cluster_at(terminal, tmp_path / "work", "pulsar://localhost:6650,localhost:6651")
        follow_under_traffic(terminal, cluster, steps)
        terminal.type("turnout admin brokers version")
        assert re.findall(r"^\d+\.\d+\.\d+$", terminal.screen, re.MULTILINE) == ["0.1.0", __version__, "0.1.0"]
        assert "not handed over" not in terminal.screen


def test_a_cluster_grows_from_sqlite_and_files_to_zookeeper_and_bookies(bookkeeper_settings, tmp_path):
    environment = BARE | {"PATH": f"{provide(tmp_path / 'installed', ROOT / 'src')}:{BARE['PATH']}"}
    practice, (addresses, *steps) = practice_and_steps(ROOT / "docs/how-to/growing.md")
    assert addresses.startswith("METADATA=")  # The one command that the reader must change.
    ours = "METADATA={metadataStoreUrl} BOOKIES={bookkeeperMetadataServiceUri}".format_map(bookkeeper_settings)
    (folder := tmp_path / "work").mkdir()
    with contextlib.closing(Terminal(folder, environment)) as terminal:
        for command in practice:
            terminal.type(command)
        follow_under_traffic(terminal, cluster_at(terminal, folder, "pulsar://localhost:6650"), [ours, *steps])
        consumed = [line.partition("content:")[2] for line in terminal.screen.splitlines() if "content:" in line]
        assert consumed == ["one", "two", "three"]
        # The new cluster has become the owner of the ledgers that the old one wrote.
        deleted = r"deleted ledger default:\d+ of persistent://public/default/orders as consumed"
        wait_until(lambda: re.search(deleted, terminal.screen), 180)
    assert not (folder / "data").exists()
