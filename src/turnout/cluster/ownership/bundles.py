"""A bundle is a range of a namespace's topic hashes, and the unit of ownership. No I/O."""

import re
import zlib
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Final, Self

from turnout.config.settings import MAX_BUNDLES
from turnout.errors import PreconditionFailed
from turnout.protocol.names import NamespaceName, TopicName

TOP: Final = 0xFFFFFFFF
_BOUNDARY: Final = re.compile(r"0x[0-9a-fA-F]{1,8}")


def topic_hash(topic: TopicName) -> int:
    return zlib.crc32(str(topic).encode())


@dataclass(frozen=True, order=True, slots=True)
class Bundle:
    """A range of hashes in one namespace: Pulsar's `NamespaceBundle`."""

    namespace: NamespaceName
    low: int
    high: int
    """Excluded, unless it is the top of the hash space."""

    @classmethod
    def of(cls, namespace: NamespaceName, span: str) -> Self:
        low, _, high = span.partition("_")
        return cls(namespace, _boundary(low), _boundary(high))

    @classmethod
    def parse(cls, text: str) -> Self:
        namespace, _, span = text.rpartition("/")
        return cls.of(NamespaceName.parse(namespace), span)

    @property
    def span(self) -> str:
        return f"{self.low:#010x}_{self.high:#010x}"

    def __contains__(self, topic: TopicName) -> bool:
        return topic.namespace == self.namespace and self.low <= min(topic_hash(topic), TOP - 1) < self.high

    def __str__(self) -> str:
        return f"{self.namespace}/{self.span}"


@dataclass(frozen=True, slots=True)
class Boundaries:
    """Rising hashes, of which each two neighbours bound a bundle: Pulsar's `NamespaceBundles`."""

    values: tuple[int, ...]

    @classmethod
    def even(cls, count: int) -> Self:
        if not 1 <= count <= MAX_BUNDLES:
            raise PreconditionFailed(f"a namespace has 1 to {MAX_BUNDLES} bundles, not {count}")
        return cls((*(index * (2**32 // count) for index in range(count)), TOP))

    @classmethod
    def parse(cls, boundaries: list[str]) -> Self:
        values = tuple(sorted({0, TOP, *map(_boundary, boundaries)}))
        if len(values) - 1 > MAX_BUNDLES:
            raise PreconditionFailed(f"a namespace has at most {MAX_BUNDLES} bundles")
        return cls(values)

    def to_json(self) -> dict[str, Any]:
        return {"boundaries": [f"{value:#010x}" for value in self.values], "numBundles": len(self.values) - 1}

    def bundles(self, namespace: NamespaceName) -> list[Bundle]:
        return [Bundle(namespace, low, high) for low, high in pairwise(self.values)]

    def bundle_of(self, topic: TopicName) -> Bundle:
        index = bisect_right(self.values, min(topic_hash(topic), TOP - 1))
        return Bundle(topic.namespace, self.values[index - 1], self.values[index])


def _boundary(text: str) -> int:
    if not _BOUNDARY.fullmatch(text):
        raise PreconditionFailed(
            f"Invalid bundle range: {text[:40]!r} is not a bundle boundary, and a bundle looks like "
            "0x00000000_0x40000000"
        )
    return int(text, 16)
