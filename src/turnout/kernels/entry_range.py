"""Entries in one buffer, as they travel from the socket to storage, the cache and the consumer."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from typing import Final, overload

from turnout.kernels import core
from turnout.kernels.rows import NO_LIMIT, ROW, UNREAD

_ROW_BYTES: Final = ROW.size


class EntryRange(Sequence[bytes]):
    """A sequence of entries that never changes: one buffer, and a row for each entry that says where in it that is.

    The buffer may hold other bytes too, and a slice shares it. Indexing and iterating copy entries out, which is for
    the rare entry. Code on the path of every message passes `data` and `rows` to a kernel.
    """

    __slots__ = ("data", "length", "rows", "size_bytes")

    def __init__(self, data: bytes, rows: bytes, size_bytes: int | None = None) -> None:
        self.data = data
        self.rows = rows
        self.length = length = len(rows) // _ROW_BYTES
        self.size_bytes = (
            core.measure(rows, 0, length, 0, 0, NO_LIMIT, NO_LIMIT)[2] if size_bytes is None else size_bytes
        )
        """Of the entries alone."""

    @classmethod
    def of(cls, entries: Iterable[bytes]) -> "EntryRange":
        """Returns a range as it is, and copies anything else into one."""
        if type(entries) is EntryRange:
            return entries
        sizes = list(map(len, entries := list(entries)))
        rows = b"".join(map(ROW.pack, accumulate(sizes, initial=0), sizes, repeat(1), repeat(0), repeat(UNREAD)))
        return cls(data := b"".join(entries), rows, len(data))

    def with_headers(self) -> "EntryRange":
        """For a topic's entries: fills the rows from their headers, and leaves out any `BrokerEntryMetadata`."""
        return EntryRange(self.data, core.read_headers(self.data, self.rows))

    def compact(self) -> "EntryRange":
        """For keeping: copies the entries out of a buffer that is mostly other bytes, and leaves any other as it is."""
        if len(self.data) <= 4 * self.size_bytes:
            return self
        data = b"".join(self)
        starts = accumulate(self.sizes, initial=0)
        rows = (ROW.pack(start, *row[1:]) for row, start in zip(ROW.iter_unpack(self.rows), starts, strict=False))
        return EntryRange(data, b"".join(rows), self.size_bytes)

    def followed_by(self, more: "EntryRange") -> "EntryRange":
        rows = self.rows + core.shift_rows(more.rows, len(self.data))
        return EntryRange(self.data + more.data, rows, self.size_bytes + more.size_bytes)

    @property
    def messages(self) -> int:
        return core.measure(self.rows, 0, self.length, 0, 0, NO_LIMIT, NO_LIMIT)[1]

    @property
    def message_counts(self) -> Sequence[int]:
        return memoryview(self.rows).cast("I")[2::4]

    @property
    def slots(self) -> memoryview:
        return memoryview(self.rows).cast("H")[6::8]

    @property
    def sizes(self) -> Sequence[int]:
        return memoryview(self.rows).cast("I")[1::4]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[bytes]:
        data = self.data
        return (data[start : start + size] for start, size, _, _, _ in ROW.iter_unpack(self.rows))

    @overload
    def __getitem__(self, at: int) -> bytes: ...

    @overload
    def __getitem__(self, at: slice) -> "EntryRange": ...

    def __getitem__(self, at: int | slice) -> "bytes | EntryRange":
        if isinstance(at, slice):
            first, stop, step = at.indices(self.length)
            if step != 1:
                raise ValueError("a range of entries cannot be sliced with a step")
            return EntryRange(self.data, self.rows[first * _ROW_BYTES : stop * _ROW_BYTES])
        if not -self.length <= at < self.length:
            raise IndexError(f"a range of {self.length} entries has no entry {at}")
        start, size, _, _, _ = ROW.unpack_from(self.rows, at * _ROW_BYTES)
        return self.data[start : start + size]

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, EntryRange | list) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"<{self.length} entries of {self.size_bytes} bytes>"


NO_ENTRIES: Final = EntryRange(b"", b"")
