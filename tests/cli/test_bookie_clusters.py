"""The storage verbs. The topic holds no message, so nothing is copied and Spark need not start."""

from tests.support.scripted_http import scripted_http


def test_a_switch_its_rollback_and_the_removal_of_the_other_cluster(admin, tmp_path):
    assert admin("bookie-clusters status")[0].split() == ["Phase:", "IDLE"]
    admin(f"bookie-clusters register --name ssd --uri file://{tmp_path}/ssd")
    listed = admin.run("bookie-clusters list")
    rows, [verdict] = listed.stdout.splitlines()[1:], listed.stderr.splitlines()
    assert [row.split()[:2] for row in rows] == [["default", "ACTIVE"], ["ssd", "STANDBY"]]
    assert verdict.startswith("Storage ssd: ")
    assert admin("bookie-clusters precheck --name ssd") == ["ssd is ready for a switch"]

    admin("topics create-subscription orders -s sub")
    refused = admin.run("bookie-clusters precheck --name ssd", 1)
    assert "--advance-ids" in refused.stdout
    assert "--advance-ids" in admin.fails("bookie-clusters switch --target ssd")

    status = admin.json("bookie-clusters switch --target ssd --advance-ids --wait")
    assert (status["phase"], status["activeCluster"]) == ("ROLLBACK_WINDOW", "ssd")
    assert "The switch is complete, and new ledgers are written to the storage cluster ssd." in admin(
        "bookie-clusters status"
    )
    assert admin.json("bookie-clusters get --name ssd")["status"] == "ACTIVE"
    assert "ssd" in admin.fails("bookie-clusters unregister --name ssd")
    assert admin.json("bookie-clusters rollback --wait")["activeCluster"] == "default"

    assert "is in use at" in admin.fails("bookie-clusters hand-over --name ssd --uri file:///elsewhere")
    assert "cancel" in admin.fails("bookie-clusters cancel")
    assert "retry" in admin.fails("bookie-clusters retry")
    assert "ledger" in admin.fails("bookie-clusters skip --topic orders --ledger 999999")

    assert admin.json("bookie-clusters evacuate --source ssd --max-rate 50M --wait")["phase"] == "ROLLBACK_WINDOW"
    assert "The evacuation is complete" in admin.run("bookie-clusters status").stdout
    assert admin("bookie-clusters list-cleanup-targets") == ["0 old copies (0 B)"]
    assert admin.json("bookie-clusters cleanup --dry-run --force")["phase"] == "ROLLBACK_WINDOW"
    admin("bookie-clusters cleanup --force")
    assert admin.json("bookie-clusters status --watch")["phase"] == "DONE"
    admin("bookie-clusters unregister --name ssd")
    assert [each["name"] for each in admin.json("bookie-clusters list")] == ["default"]
    assert admin.untried("bookie-clusters") == set()


def test_a_dry_run_lists_the_old_copies(admin_at):
    target = {"bookieCluster": "hdd", "ledgerId": 4, "kind": "data", "bytes": 1536, "topic": "persistent://a/b/c"}
    with scripted_http((200, {"dryRun": True, "targets": [target, target]})) as server:
        _, row, _, total, last = admin_at(server.url)("bookie-clusters cleanup --dry-run")
    assert row.split() == ["hdd", "4", "data", "1.5", "KiB", "persistent://a/b/c"]
    assert total == "2 old copies (3.0 KiB)"
    assert last == "This was a dry run, so nothing was deleted."


def test_a_cleanup_counts_only_the_copies_that_are_gone(admin_at):
    gone, kept = ({"bookieCluster": "hdd", "storedLedgerId": id_, "bytes": 1024} for id_ in (4, 5))
    with scripted_http((200, {"dryRun": False, "phase": "IDLE", "targets": [gone, kept]}), (200, [kept])) as server:
        assert admin_at(server.url)("bookie-clusters cleanup --force") == [
            "Removed 1 old copy (1.0 KiB).",
            "That leaves 1 old copy (1.0 KiB). "
            f"See `turnout admin --admin-url {server.url} bookie-clusters list-cleanup-targets`.",
        ]


def test_the_command_in_an_error_goes_to_the_cluster_that_was_asked(admin, cluster):
    refusal = admin.fails("bookie-clusters unregister --name nowhere")
    assert f"`turnout admin --admin-url {cluster.admin_url} bookie-clusters list`" in refusal
