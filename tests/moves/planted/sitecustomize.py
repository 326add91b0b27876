"""Loaded into brokers by `breakpoints`. It holds a move just after a chosen write to metadata."""

import asyncio
import json
import os
import sys
from pathlib import Path


def plant(folder):
    from turnout.metadata.store import MetadataStore

    put = MetadataStore.put

    async def put_and_hold(store, path, value, *arguments, **options):
        version = await put(store, path, value, *arguments, **options)
        try:
            wanted = json.loads((folder / "set").read_text())
            if not (path.startswith(wanted["path"]) and wanted["text"].encode() in value):
                return version
            (folder / "set").rename(folder / "hit")
        except FileNotFoundError:
            return version
        while (folder / "hit").exists():
            await asyncio.sleep(0.01)
        return version

    MetadataStore.put = put_and_hold


if "broker" in sys.orig_argv:
    plant(Path(os.environ["BREAKPOINTS"]))
