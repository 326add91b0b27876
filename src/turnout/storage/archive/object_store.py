"""What Turnout asks of an object store, and one that lives in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from turnout.errors import StorageError

Span = tuple[int, int]
"""The offsets at which some bytes start and stop."""


class NoSuchObject(StorageError):
    """The store has answered, and does not have it."""


class ObjectExists(StorageError):
    """A write that was to create an object has changed nothing. The same write, repeated, may have created it."""


class ObjectStore(ABC):
    """The objects below one URL, by keys with slashes in them. Any failure is a `StorageError` that holds no secret.

    An object is written in one request, so it appears whole or not at all, and a write that is cut short leaves nothing
    that a listing would miss.
    """

    url: str

    @abstractmethod
    async def get(self, key: str, span: Span | None = None) -> memoryview:
        """Gives fewer bytes than the span has, or none, if the object ends sooner."""

    @abstractmethod
    async def put(self, key: str, data: bytes, *, only_if_absent: bool = False) -> None:
        """Returns when the object is durable."""

    @abstractmethod
    async def sizes(self, folder: str) -> dict[str, int]:
        """Of all objects below a folder, at any depth, by their whole keys."""

    @abstractmethod
    async def delete(self, keys: Sequence[str]) -> None:
        """Deleting what is not there is no error."""


class OpenObjects(Protocol):
    """Opens an object store by URL. A real process has `backends.open_objects`, and the simulator has its own."""

    async def __call__(self, url: str, *, may_create: bool = False) -> ObjectStore: ...


class MemoryObjectStore(ObjectStore):
    """A client of objects that are kept in a dict. The simulator overrides `request` to add delays and faults."""

    def __init__(self, url: str, objects: dict[str, bytes]) -> None:
        self.url = url
        self.objects = objects

    async def request(self, method: str, key: str) -> None:
        """Called before each request takes effect."""

    async def get(self, key: str, span: Span | None = None) -> memoryview:
        await self.request("GET", key)
        if key not in self.objects:
            raise NoSuchObject(f"{self.url}/{key} is missing")
        return memoryview(self.objects[key])[slice(*span or (None,))]

    async def put(self, key: str, data: bytes, *, only_if_absent: bool = False) -> None:
        await self.request("PUT", key)
        if only_if_absent and key in self.objects:
            raise ObjectExists(f"{self.url}/{key} exists already")
        self.objects[key] = data

    async def sizes(self, folder: str) -> dict[str, int]:
        await self.request("LIST", folder)
        return {key: len(data) for key, data in sorted(self.objects.items()) if key.startswith(f"{folder}/")}

    async def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            await self.request("DELETE", key)
            self.objects.pop(key, None)
