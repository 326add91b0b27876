"""Folders whose entries survive a power cut. Everything here blocks."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    file = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)


def make_folder(folder: Path) -> None:
    """Creates the folder and its missing parents. A synced file is lost with any of them that was not synced."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)
