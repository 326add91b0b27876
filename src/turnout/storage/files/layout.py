"""Where things are in a file store's folder, and how a new one is set up."""

import os
from pathlib import Path
from typing import Final

from turnout.errors import StorageError
from turnout.runtime import disk
from turnout.storage.files import catalog
from turnout.storage.ledger_storage import Damaged

LEDGERS: Final = "ledgers"
JOURNALS: Final = "journals"


def file_of(folder: Path, ledger_id: int) -> Path:
    if not isinstance(ledger_id, int) or not 0 <= ledger_id < 2**63:
        raise StorageError(f"{ledger_id!r} is not a ledger id: expected a number from 0 to 2^63 - 1")
    return folder / LEDGERS / f"{ledger_id:d}"


def prepare(folder: Path, may_create: bool) -> bool:
    """Blocks. Returns whether the folder holds any ledger's file."""
    # Looked at before the catalog, which a process that is creating the store at this moment writes first.
    has_ledgers = _has_entries(folder / LEDGERS)
    if (folder / catalog.FILE_NAME).exists():
        return has_ledgers
    if has_ledgers:
        raise Damaged(f"{folder} holds ledgers, but its {catalog.FILE_NAME} is missing. Restore it from a backup")
    if not may_create:
        raise StorageError(f"there is no ledger store in {folder}")
    disk.make_folder(folder)
    for name in os.listdir(folder):
        if name not in (LEDGERS, JOURNALS, "lost+found") and not name.startswith((catalog.FILE_NAME, ".")):
            raise StorageError(f"{folder} holds other files. Name an empty folder or a new one")
    for name in (LEDGERS, JOURNALS):
        (folder / name).mkdir(exist_ok=True)
    disk.sync_folder(folder)
    disk.sync_folder(folder.parent)
    return False


def _has_entries(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is not None
    except FileNotFoundError:
        return False
