"""Takes one safeguard out of a broker, to show that the harness notices."""

import threading


def _fsync():
    """Only the one that a receipt waits for."""
    from turnout.runtime import disk

    sync = disk.sync
    disk.sync = lambda file: None if threading.current_thread().name == "journal" else sync(file)


def _fencing():
    from turnout.storage.files import journal_files

    journal_files.fence = lambda folder, ledger_ids: None


def _rising_ids():
    from turnout.cluster.ledgers.factory import LedgerFactory

    create = LedgerFactory.create
    LedgerFactory.create = lambda source, labels, visible_above=None, topic=None: create(source, labels, None, topic)


def install(safeguard):
    if safeguard:
        {"fsync": _fsync, "fencing": _fencing, "rising-ids": _rising_ids}[safeguard]()
