from turnout.cli.groups.bookie_clusters import _status_lines


def test_status_names_what_is_out_of_reach_and_the_ledger_to_skip():
    status = {
        "phase": "ROLLBACK_WINDOW",
        "activeCluster": "ssd",
        "epoch": 1,
        "failedLedgers": [],
        "unreachableClusters": [{"name": "hdd", "ledgers": 12, "bytes": 2048, "reason": "it does not answer"}],
        "unreadableLedgers": [{"topic": "orders", "ledgerId": 41, "bookieCluster": "hdd", "reason": "gone"}],
    }
    *_, cluster, _, _, ledger = _status_lines(status)
    assert cluster.startswith("Out of reach: hdd (12 ledgers")
    assert ledger.split() == ["orders", "41", "hdd", "gone"]
