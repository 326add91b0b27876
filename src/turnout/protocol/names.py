"""Names of tenants, namespaces, topics and subscriptions, and how they are spelled in metadata paths."""

import re
from dataclasses import dataclass
from typing import Final, Self
from urllib.parse import quote_plus, unquote_plus

MAX_NAME_BYTES: Final = 255
MAX_TOPIC_BYTES: Final = 1024

_PLAIN_NAME: Final = re.compile(r"[-=:.\w]+", re.ASCII)
_CONTROL: Final = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_PARTITION: Final = re.compile(r"(.+)-partition-(0|[1-9][0-9]{0,8})")
_SYSTEM: Final = re.compile(r"__change_events|__transaction_(buffer_snapshot|log_).*|.*__transaction_pending_ack")
_SYSTEM_TABLE: Final = re.compile(r"__change_events|__transaction_buffer_snapshot(_indexes|_segments)?")


class InvalidName(ValueError):
    """A name that Turnout cannot store or serve."""


def check_name(kind: str, name: str) -> str:
    """Checks the name of a cluster, tenant or namespace, which goes into paths as it is."""
    if len(name) > MAX_NAME_BYTES:
        raise InvalidName(f"invalid {kind} name: it is longer than {MAX_NAME_BYTES} characters")
    if not _PLAIN_NAME.fullmatch(name) or name in (".", ".."):
        raise InvalidName(f"invalid {kind} name {name!r}: use letters, digits and - _ = : .")
    return name


def check_free_name(kind: str, name: object) -> str:
    """Checks the name of a topic, subscription or producer, which may hold nearly any text."""
    if not isinstance(name, str):  # Protobuf hands over bytes when a string is not UTF-8.
        raise InvalidName(f"invalid {kind} name: it is not UTF-8")
    if not name.strip() or name in (".", "..") or _CONTROL.search(name):
        raise InvalidName(f"invalid {kind} name {name[:80]!r}: it is blank, a dot or holds a control character")
    if len(name.encode()) > MAX_TOPIC_BYTES:
        raise InvalidName(f"invalid {kind} name: it is longer than {MAX_TOPIC_BYTES} bytes")
    return name


def as_text(value: str | bytes) -> str:
    """Protobuf hands over bytes when a string is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def encode_segment(name: str) -> str:
    """Java's form encoding, which Pulsar uses for topics and subscriptions in paths."""
    return quote_plus(name, safe="*").replace("~", "%7E")


def decode_segment(segment: str) -> str:
    return unquote_plus(segment)


@dataclass(frozen=True, order=True, slots=True)
class NamespaceName:
    """`tenant/namespace`, as Pulsar's `NamespaceName`. Creating one checks both parts, so they are safe in a path."""

    tenant: str
    local: str

    def __post_init__(self) -> None:
        check_name("tenant", self.tenant)
        check_name("namespace", self.local)

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.split("/") if isinstance(text, str) else []
        if len(parts) != 2:
            raise InvalidName(f"invalid namespace {text[:80]!r}: write it as tenant/namespace")
        return cls(*parts)

    def __str__(self) -> str:
        return f"{self.tenant}/{self.local}"


@dataclass(frozen=True, order=True, slots=True)
class TopicName:
    """The name of a topic, of a partitioned topic or of one of its partitions: Pulsar's `TopicName`.

    Creating one checks it, so every instance is valid. `local` may hold nearly any text but a slash, so a metadata path
    takes `encoded`.
    """

    namespace: NamespaceName
    local: str
    persistent: bool = True

    def __post_init__(self) -> None:
        if "/" in check_free_name("topic", self.local):
            raise InvalidName(f"invalid topic name {self.local[:80]!r}: it holds a slash")
        if partition := _PARTITION.fullmatch(self.local):
            check_free_name("topic", partition[1])

    @classmethod
    def parse(cls, text: str) -> Self:
        """For what acts on stored messages, where a non-persistent topic must not be taken for its namesake."""
        if not (name := cls.parse_any(text)).persistent:
            raise InvalidName(f"cannot use {text[:80]!r} here: a non-persistent topic keeps no messages")
        return name

    @classmethod
    def parse_any(cls, text: str) -> Self:
        """Accepts `topic`, `tenant/namespace/topic` and `[non-]persistent://tenant/namespace/topic`."""
        if not isinstance(text, str):
            raise InvalidName("invalid topic name: it is not UTF-8")
        domain, separator, rest = text.partition("://")
        if not separator:
            domain, rest = "persistent", text if "/" in text else f"public/default/{text}"
        parts = rest.split("/")
        if domain not in ("persistent", "non-persistent") or len(parts) != 3:
            raise InvalidName(f"invalid topic name {text[:80]!r}: write it as persistent://tenant/namespace/topic")
        return cls(NamespaceName(parts[0], parts[1]), parts[2], domain == "persistent")

    @property
    def domain(self) -> str:
        return "persistent" if self.persistent else "non-persistent"

    @property
    def partition_index(self) -> int:
        """-1 unless this names a partition."""
        match = _PARTITION.fullmatch(self.local)
        return int(match[2]) if match else -1

    @property
    def base(self) -> "TopicName":
        """The partitioned topic, for a partition; else this name."""
        match = _PARTITION.fullmatch(self.local)
        return TopicName(self.namespace, match[1], self.persistent) if match else self

    @property
    def is_system(self) -> bool:
        """Whether Apache Pulsar keeps it for itself. Turnout stores such a topic like any other, and lists none."""
        return bool(_SYSTEM.fullmatch(self.base.local))

    @property
    def is_system_table(self) -> bool:
        """Whether it is a system topic that Pulsar's brokers use as clients, and keep compacted."""
        return self.persistent and bool(_SYSTEM_TABLE.fullmatch(self.base.local))

    def partition(self, index: int) -> "TopicName":
        return TopicName(self.namespace, f"{self.local}-partition-{index}", self.persistent)

    @property
    def encoded(self) -> str:
        return encode_segment(self.local)

    def __str__(self) -> str:
        return f"{self.domain}://{self.namespace}/{self.local}"
