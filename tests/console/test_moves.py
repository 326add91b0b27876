"""What is this move waiting for, and what may I turn off?"""

import re
import shlex
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.console import scenes
from tests.support import failpoints, switching
from turnout.testing import clusters, standalone, wait_until
from turnout.testing.operations import reach, roll_back, start

pytestmark = [pytest.mark.compat, pytest.mark.timeout(400)]


@pytest.fixture
def holds(tmp_path, monkeypatch):
    """A file in this folder holds a step of a storage move. The copy jobs are real, but need no JVM."""
    failpoints.enable(monkeypatch, switch_faults=tmp_path, health_faults=tmp_path)
    return tmp_path


def state_of(console):
    return console.card("State").locator(".card-head .badge")


def test_a_drain_that_waits_says_why_on_both_clusters_and_its_command_cures_it(console_of):
    with clusters() as (blue, green):
        migration = scenes.start_waiting_drain(blue, green)
        console = console_of(blue, permissions=["clipboard-read"])
        console.shows(finding := console.finding("public/drained").first, "Warning", "billing")
        finding.get_by_role("link", name="Open the move").click()
        console.shows(console.card("State"), "Waiting", "billing")
        console.shows(console.card("Details"), migration)
        console.shows(console.main.locator("[aria-current=step]"), "Waiting", "DRAIN")
        expect(console.main.locator("progress")).to_have_attribute("value", "0")
        console.shows(console.row("invoices"), "billing")
        console.main.get_by_role("button", name="Copy").click()
        command = shlex.split(console.page.evaluate("navigator.clipboard.readText()"))

        console.main.get_by_role("link", name="See this move on green").click()
        expect(console.page).to_have_title(re.compile("- green -"))
        console.shows(console.card("State"), "Waiting", "billing")
        console.tab("Moves")
        console.shows(console.row(migration), "incoming", "Waiting")
        console = console_of(blue, "clusters")
        console.shows(console.card("blue"), "Still needed", "has not ended")

        subprocess.run([sys.executable, "-m", *command], check=True)
        reach(blue, migration)
        expect(state_of(console.open(f"moves/{migration}"))).to_have_text("✓Done")


def test_a_carry_shows_what_green_has_copied_and_that_blues_storage_is_lent(console_of, holds):
    (holds / "in-BUILD").touch()
    with clusters() as (blue, green):
        scenes.leave_backlog(blue, "orders", 200)
        reach(blue, migration := start(blue, green), "EVACUATE")
        wait_until((holds / "in-BUILD.reached").exists, 60)
        console = console_of(blue, "moves")
        expect(console.row(migration).locator("progress")).to_have_attribute("value", "0")
        expect(console.row(migration).locator(".good")).to_have_count(0)
        console.tab("Storage")
        console.shows(console.card("default"), "Still needed", "Another cluster still reads")
        expect(console.card("default").locator('[data-key^="Lent"] dd')).to_have_text(re.compile(r"^[\d.]+ KiB"))
        console.tab("Topics")
        for label in ("Backlog", "Size", "Consumers"):
            expect(console.cells(label)).to_have_text("\N{EN DASH}")
        console.row("orders").get_by_role("link").click()
        console.shows(console.main, "has moved to another cluster")
        expect(console.main).not_to_contain_text("It has no")

        (holds / "in-BUILD").unlink()
        reach(blue, migration)
        console.tab("Clusters")
        console.shows(console.card("blue"), "Can be turned off")


def test_a_verdicts_command_names_its_cluster_and_a_rollback_is_called_one(console_of, holds):
    with clusters() as (blue, green):
        scenes.leave_backlog(blue, "orders", 200)
        reach(blue, migration := start(blue, green))
        green.admin.post("/bookie-clusters/cleanup", {"force": True})
        on_green = console_of(green, "storage")
        on_green.shows(on_green.card("blue-default"), f"--admin-url {green.admin_url} bookie-clusters unregister")

        roll_back(blue, migration)
        for each in (console_of(blue), on_green):
            expect(state_of(each.open(f"moves/{migration}"))).to_contain_text("Rolled back")


@pytest.mark.parametrize("stores", ["embedded", "bookkeeper"])
def test_storage_says_whether_it_holds_the_only_copy_or_can_go(console_of, request, stores):
    settings = request.getfixturevalue("bookkeeper_settings") if stores == "bookkeeper" else {}
    with standalone(settings=settings) as cluster:
        scenes.leave_backlog(cluster, "orders", 200)
        console = console_of(cluster, "storage")
        in_use = console.card("default").locator('[data-key="In use"] dd')
        expect(in_use).to_have_text(re.compile(r"^[\d.]+ KiB.* open$"))

        scenes.switch_to(cluster, "ssd")
        cluster.admin.post("/bookie-clusters/cleanup", {"force": True})
        console.shows(console.card("default"), "Still needed", "only copy", "evacuate --source default")
        console.shows(console.open("moves/storage").card("State"), "Done", "only copy")
        console.shows(console.open("topics").row("orders"), "default", "ssd")

        cluster.admin.put("/persistent/public/default/orders/unload")
        cluster.admin.delete("/persistent/public/default/orders")
        console.shows(console.open("storage").card("default"), "Can be turned off")
        console.shows(console.card("ssd"), "Still needed", "active")


def test_a_cancelled_run_and_a_failed_one_are_not_green(console_of, holds):
    with standalone() as cluster:
        scenes.leave_backlog(cluster, "orders", 200)
        scenes.switch_to(cluster, "ssd")
        scenes.damage_first_ledger(cluster, "orders")
        console = console_of(cluster, "moves/storage")

        (holds / "in-BUILD").touch()
        cluster.admin.post("/bookie-clusters/evacuate", {"source": "default"})
        expect(state_of(console)).to_contain_text("Running")
        cluster.admin.post("/bookie-clusters/cancel")
        (holds / "in-BUILD").unlink()
        expect(state_of(console)).to_contain_text("Cancelled")
        expect(console.card("State").locator(".good")).to_have_count(0)

        cluster.admin.post("/bookie-clusters/evacuate", {"source": "default"})
        wait_until(lambda: switching.status(cluster)["failedLedgers"], 300)
        expect(state_of(console)).to_have_text("✕Failed")
        console.shows(console.card("State"), "bookie-clusters")
        console.shows(console.card("Topics"), "orders")
        console.tab("Moves")
        expect(console.row("evacuation").locator(".good")).to_have_count(0)
