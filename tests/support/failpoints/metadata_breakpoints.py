"""Holds a move just after a chosen write to metadata."""

import asyncio
import json
from pathlib import Path


def install(folder):
    from turnout.metadata.sqlite.store import SqliteMetadataStore
    from turnout.metadata.store import Delete, MetadataStore

    folder = Path(folder)
    put, commit = MetadataStore.put, SqliteMetadataStore.commit

    async def hold_if(is_wanted):
        try:
            if not is_wanted(**json.loads((folder / "set").read_text())):
                return
            (folder / "set").rename(folder / "hit")
        except FileNotFoundError:
            return
        while (folder / "hit").exists():
            await asyncio.sleep(0.01)

    async def put_and_hold(store, written, value, *arguments, **options):
        version = await put(store, written, value, *arguments, **options)
        await hold_if(lambda path, text: text is not None and written.startswith(path) and text.encode() in value)
        return version

    async def commit_and_hold(store, *operations):
        versions = await commit(store, *operations)
        if deleted := [each.path for each in operations if isinstance(each, Delete)]:
            await hold_if(lambda path, text: text is None and path in deleted)
        return versions

    MetadataStore.put, SqliteMetadataStore.commit = put_and_hold, commit_and_hold
