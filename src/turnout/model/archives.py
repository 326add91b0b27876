"""The two kinds of storage cluster that live on object storage, and their URLs. No I/O."""

import re
from enum import StrEnum
from typing import Final

from turnout.errors import BadRequest

_CLOUD_URL: Final = re.compile(r"(s3|gs|az)://[A-Za-z0-9][\w.-]{0,221}(/[\w.=+-]+)*", re.ASCII)
_FORMS: Final = "s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or file:///abs/dir"
_MAX_URL_CHARS: Final = 600
"""S3 allows 1,024 bytes for a whole key."""


class ArchiveKind(StrEnum):
    """It begins the storage cluster's identity, so whoever is told an identity also knows how to open the URL.

    It is also the folder below the URL in which that storage cluster lives.
    """

    ARCHIVE = "archive"
    BACKUPS = "backups"

    @classmethod
    def of(cls, identity: str | None) -> "ArchiveKind | None":
        """None for bookies and for the embedded store."""
        return next((kind for kind in cls if (identity or "").startswith(kind.identity(""))), None)

    def identity(self, unique: str) -> str:
        return f"{self}-{unique}"

    @property
    def noun(self) -> str:
        return "archive" if self is ArchiveKind.ARCHIVE else "backup location"


def is_cloud_url(url: str) -> bool:
    return url.startswith(("s3://", "gs://", "az://"))


def checked_url(url: str) -> str:
    """Without its last slash. A refusal does not repeat the URL, which may hold a secret."""
    url = url.rstrip("/")
    if is_cloud_url(url) and re.search(r"[@?#]|://[^/]*:", url):
        raise BadRequest(
            "an object store's URL takes no credentials, endpoint or options. "
            "Put those in the environment, as AWS_ACCESS_KEY_ID or AWS_ENDPOINT_URL, and name only bucket and prefix"
        )
    is_well_formed = url.startswith("file:///") or _CLOUD_URL.fullmatch(url)
    if not is_well_formed or len(url) > _MAX_URL_CHARS or {".", ".."} & set(url.split("/")):
        raise BadRequest(
            f"cannot use that URL: write it as {_FORMS}. It may have {_MAX_URL_CHARS} characters, and no `..`. "
            "A prefix takes letters, digits and any of / . _ = + -"
        )
    return url


def bucket_of(url: str) -> str:
    """What an offload policy names to choose an archive: its bucket or container, or a folder's whole URL."""
    return url.split("/")[2] if is_cloud_url(url) else url
