"""Opens the metadata store that a URL names."""

from turnout.metadata.sqlite import SqliteMetadataStore
from turnout.metadata.store import MetadataStore
from turnout.model.locations import local_path


async def open_metadata(url: str, lease_s: float | None) -> MetadataStore:
    return await SqliteMetadataStore.open(local_path(url, "sqlite", "sqlite:///abs/path.db"), lease_s)
