"""A cache of decoded records, kept fresh by watches."""

from collections.abc import Callable
from typing import Generic, TypeVar

from turnout.metadata.store import MetadataStore, Record

T = TypeVar("T")


class RecordCache(Generic[T]):
    """Keeps records decoded until a watch says that they have changed: Pulsar's `MetadataCache`.

    A value is kept only if its watch was set before the read and has not fired since. When the cache is full, the
    oldest record leaves. It may trail another process's write by a moment, so a decision that must be right needs a
    compare-and-set.
    """

    def __init__(self, store: MetadataStore, decode: Callable[[str, Record], T], capacity: int = 50_000) -> None:
        self._store = store
        self._decode = decode
        self._capacity = capacity
        self._values: dict[str, T] = {}
        self._unwatch: dict[str, Callable[[], None]] = {}
        self.listeners: list[Callable[[str], None]] = []
        """Told the path of each record that leaves the cache. To hear of it again, get it again."""

    async def get(self, path: str) -> T:
        if path in self._values:
            return self._values[path]
        if path not in self._unwatch:
            if len(self._unwatch) >= self._capacity:
                self.forget(next(iter(self._unwatch)))
            self._unwatch[path] = self._store.watch(path, lambda: self.forget(path))
        watch = self._unwatch[path]
        value = self._decode(path, await self._store.get(path))
        if self._unwatch.get(path) is watch:
            self._values[path] = value
        return value

    def forget(self, path: str) -> None:
        self._values.pop(path, None)
        if unwatch := self._unwatch.pop(path, None):
            unwatch()
            for listener in self.listeners:
                listener(path)
