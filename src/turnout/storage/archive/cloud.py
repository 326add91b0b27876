"""An object store through the obstore library, which takes credentials, region and endpoint from the environment."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Final, Self

import obstore
from obstore import exceptions
from obstore.store import ObjectStore as Client
from obstore.store import from_url

from turnout.errors import StorageError
from turnout.runtime import clock, native_threads
from turnout.storage.archive.object_store import NoSuchObject, ObjectExists, ObjectStore, Span
from turnout.storage.ledger_storage import StorageAccessDenied

_RETRIES: Final = 8
_LONGEST_BACKOFF: Final = timedelta(seconds=1)
_RETRY_TIME: Final = timedelta(seconds=20)
_FAIL_FAST_S: Final = 1.0
_SILENCE_S: Final = 8.0
"""Less than the time for which a broker's periodic checks wait for one topic."""
_STATUS: Final = re.compile(r"status code: (\d{3})")
_CODE: Final = re.compile(r"<Code>(\w{1,60})</Code>")
_METADATA_SERVICE: Final = re.compile(
    r"Error performing \w+ http://[^/\s]+/(latest/(api/token|meta-data/)|computeMetadata/v1/|metadata/identity/oauth2/)"
)
_NO_BUCKET: Final = ("NoSuchBucket", "ContainerNotFound")
_BEYOND_THE_END: Final = ("status code: 416", "Requested range was invalid")
_CREDENTIALS: Final = "Check the bucket's name, the credentials in this process's environment, and what they allow"


class _BeyondTheEnd(StorageError):
    pass


class CloudStore(ObjectStore):
    """The library repeats a request that is throttled or breaks off, on threads of its own.

    When it, or a caller, gives up on a store that does not answer, requests fail at once for a moment. Work on a long
    list of ledgers or topics therefore ends soon, and does not wait out a timeout for each.
    """

    def __init__(self, url: str, client: Client) -> None:
        self.url = url
        self._client = client
        native_threads.wait_for_them_at_exit()
        self._last_silence, self._fail_fast_until = "", 0.0
        self._answered_at = 0.0

    @classmethod
    def at(cls, url: str) -> Self:
        try:
            client = from_url(
                url,
                retry_config={
                    "max_retries": _RETRIES,
                    "backoff": {"max_backoff": _LONGEST_BACKOFF},
                    "retry_timeout": _RETRY_TIME,
                },
            )
        except (exceptions.BaseError, ValueError) as error:
            raise StorageAccessDenied(f"cannot use {url}: {_without_secrets(str(error))}") from None
        return cls(url, client)

    async def get(self, key: str, span: Span | None = None) -> memoryview:
        with suppress(_BeyondTheEnd), self._requesting("read", key):
            if span:
                return memoryview(await obstore.get_range_async(self._client, key, start=span[0], end=span[1]))
            return memoryview(await (await obstore.get_async(self._client, key)).bytes_async())
        return memoryview(b"")

    async def put(self, key: str, data: bytes, *, only_if_absent: bool = False) -> None:
        # The parts of a multipart upload that is cut short stay behind, are paid for, and appear in no listing.
        with self._requesting("write", key):
            await obstore.put_async(
                self._client, key, data, mode="create" if only_if_absent else "overwrite", use_multipart=False
            )

    async def sizes(self, folder: str) -> dict[str, int]:
        with self._requesting("list", folder):
            return {each["path"]: each["size"] for each in await obstore.list(self._client, folder).collect_async()}

    async def delete(self, keys: Sequence[str]) -> None:
        if not keys:
            return
        try:
            with self._requesting("delete", keys[0]):
                await obstore.delete_async(self._client, list(keys))
        except NoSuchObject:  # Azure and Google stop at an object that is missing, where S3 goes on.
            for key in keys if len(keys) > 1 else ():
                await self.delete([key])

    @contextmanager
    def _requesting(self, verb: str, key: str) -> Iterator[None]:
        failed = f"cannot {verb} {self.url}/{key}"
        if (started_at := clock.monotonic()) < self._fail_fast_until:
            raise StorageError(f"{failed}: {self._last_silence}")
        try:
            yield
            self._answered_at = clock.monotonic()
        except asyncio.CancelledError:
            if clock.monotonic() - max(started_at, self._answered_at) >= _SILENCE_S:
                self._fail_fast("the object store does not answer")
            raise
        except exceptions.AlreadyExistsError:
            raise ObjectExists(f"{self.url}/{key} exists already") from None
        except (exceptions.BaseError, OSError) as error:
            raise self._translated(error, key, failed) from None

    def _translated(self, error: Exception, key: str, failed: str) -> StorageError:
        """The library's text is not passed on, since it quotes URLs and replies that can hold a signature or token."""
        text = str(error)
        status, code = (found[1] if (found := pattern.search(text)) else "" for pattern in (_STATUS, _CODE))
        answer = f"HTTP {status} {code}".rstrip()
        if _METADATA_SERVICE.search(text):
            return StorageAccessDenied(
                f"{failed}: this process's environment has no credentials, and the cloud's metadata service gives none"
            )
        if code in _NO_BUCKET:
            return StorageAccessDenied(f"{failed}: the bucket does not exist ({answer})")
        if isinstance(error, FileNotFoundError):
            return NoSuchObject(f"{self.url}/{key} is missing")
        if any(words in text for words in _BEYOND_THE_END):
            return _BeyondTheEnd()
        if status in ("401", "403"):
            return StorageAccessDenied(f"{failed}: the object store refuses access ({answer}). {_CREDENTIALS}")
        if status:
            return StorageError(f"{failed}: the object store answers {answer}")
        if "BadScheme" in text:
            return StorageAccessDenied(f"{failed}: the endpoint is plain HTTP. To allow that, set AWS_ALLOW_HTTP=true")
        if "HTTP error" not in text:
            return StorageError(f"{failed}: {_without_secrets(text)}")
        self._fail_fast(_why_silent(text))
        return StorageError(f"{failed}: {self._last_silence}")

    def _fail_fast(self, reason: str) -> None:
        self._last_silence, self._fail_fast_until = reason, clock.monotonic() + _FAIL_FAST_S


def _why_silent(text: str) -> str:
    found = re.search(r"Error performing \w+ (https?://)(?:[^/\s]*@)?([^/\s?]+)", text)
    host = found[1] + found[2] if found else "the object store"
    if "InvalidCertificate" in text:
        return f"the certificate of {host} is not trusted. Name its authority's file in SSL_CERT_FILE"
    return f"{host} does not answer"


def _without_secrets(text: str) -> str:
    return re.sub(r"https?://\S+|\"[^\"]*\"", "...", text.partition("\n")[0])[:200]
