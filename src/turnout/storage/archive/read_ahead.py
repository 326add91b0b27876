"""Reads ranges of a ledger's segments, and fetches what follows while the reader is busy with those."""

import asyncio
from typing import Final, NamedTuple

from turnout.errors import StorageError
from turnout.storage.archive.layout import ArchivedLedger, LedgerKeys
from turnout.storage.archive.object_store import ObjectStore, Span
from turnout.storage.ledger_storage import Damaged

_PAGES_PER_SEGMENT: Final = 2
_PAGES_AHEAD: Final = 4
_MAX_PAGES: Final = 32
_UNREAD_S: Final = 60.0


class _Page(NamedTuple):
    start: int
    """In the whole ledger. It leaves out what its reader had passed already."""
    fetching: asyncio.Task[memoryview | None]
    expiry: asyncio.TimerHandle


class ReadAhead:
    """The pages that have been fetched ahead for the readers of one store. There are at most `_MAX_PAGES`.

    A page goes when a reader has passed its end, or no one has come for it. None is evicted to make room, since many
    readers would then only throw away each other's pages. A reader that finds no room fetches just what it needs.
    """

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects
        self._pages: dict[tuple[str, int], _Page] = {}
        """By the ledger's token, and the page's number in the whole ledger."""

    async def read(self, keys: LedgerKeys, ledger: ArchivedLedger, span: Span, wanted_until: int) -> bytes:
        """The bytes of the span, for a reader that means to go on to `wanted_until`."""
        step, (start, stop) = ledger.segment_bytes // _PAGES_PER_SEGMENT, span
        numbers = range(start // step, (stop - 1) // step + 1)
        pages = [self._pages.get((ledger.token, number)) for number in numbers]
        for number in range(numbers.start, numbers.stop if stop == ledger.extent.file_bytes else stop // step):
            self._drop((ledger.token, number))
        if stop < wanted_until:
            # A reader must come for one page before it gets more, so little is wasted on one that stops.
            for number in range(stop // step, (wanted_until - 1) // step + 1)[: _PAGES_AHEAD if pages[0] else 1]:
                self._start(keys, ledger, number, (max(stop, number * step), (number + 1) * step))

        async def part(number: int, page: _Page | None) -> memoryview:
            low, high = max(start, number * step), min(stop, (number + 1) * step)
            if page and page.start <= low and (data := await asyncio.shield(page.fetching)):
                return data[low - page.start : high - page.start]
            return await self._fetch(keys, ledger, (low, high))

        return b"".join([await part(number, page) for number, page in zip(numbers, pages, strict=True)])

    def forget(self, ledger: ArchivedLedger) -> None:
        for name in [name for name in self._pages if name[0] == ledger.token]:
            self._drop(name)

    def close(self) -> None:
        for name, page in list(self._pages.items()):
            page.fetching.cancel()
            self._drop(name)

    def _start(self, keys: LedgerKeys, ledger: ArchivedLedger, number: int, span: Span) -> None:
        async def fetch() -> memoryview | None:
            try:
                return await self._fetch(keys, ledger, (span[0], min(span[1], ledger.extent.file_bytes)))
            except StorageError:
                return None  # Whoever needs the bytes asks for them again, and gets the error of that request.

        if (name := (ledger.token, number)) not in self._pages and len(self._pages) < _MAX_PAGES:
            expiry = asyncio.get_running_loop().call_later(_UNREAD_S, self._drop, name)
            self._pages[name] = _Page(span[0], asyncio.create_task(fetch()), expiry)

    def _drop(self, name: tuple[str, int]) -> None:
        if page := self._pages.pop(name, None):
            page.expiry.cancel()

    async def _fetch(self, keys: LedgerKeys, ledger: ArchivedLedger, span: Span) -> memoryview:
        """The span lies within one segment."""
        number, start = divmod(span[0], ledger.segment_bytes)
        key, size_bytes = keys.segment(ledger.token, number), span[1] - span[0]
        if len(data := await self._objects.get(key, (start, start + size_bytes))) != size_bytes:
            raise Damaged(f"{self._objects.url}/{key} is damaged: it has been cut short")
        return data
