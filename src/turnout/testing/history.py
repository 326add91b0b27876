"""What clients did and saw in one run. Times are from `time.monotonic`, which all processes of a machine share."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

Outcome = Literal["ok", "failed", "unknown"]
SubscriptionType = Literal["Exclusive", "Failover", "Shared", "Key_Shared", "Reader"]


class MessageId(NamedTuple):
    """Ids compare within a partition only. A plain topic is partition 0, and a lone message is index 0 of its batch."""

    partition: int
    ledger: int
    entry: int
    batch: int = 0

    def __str__(self) -> str:
        return f"{self.ledger}:{self.entry}:{self.partition}:{self.batch}"


class Message(NamedTuple):
    producer: int
    number: int

    def __str__(self) -> str:
        return f"message {self.number} of producer {self.producer}"


class _Event(msgspec.Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


class Send(_Event, frozen=True):
    message: Message
    key: str
    started_s: float
    ended_s: float
    outcome: Outcome
    id: MessageId | None
    """An ok send has none if deduplication recognised it as a resend."""


class Receive(_Event, frozen=True):
    subscription: str
    consumer: int
    message: Message
    id: MessageId
    at_s: float
    intact: bool = True


class Ack(_Event, frozen=True):
    subscription: str
    id: MessageId
    at_s: float
    confirmed: bool = False
    """Whether `at_s` is the time of an ack receipt."""


class CursorSeen(_Event, frozen=True):
    """The broker said, at some time between the two, that all is acked through this entry."""

    subscription: str
    through: MessageId
    asked_s: float
    answered_s: float
    saved: bool = False


class Scan(_Event, frozen=True):
    """The whole topic, read from the earliest: each message, its id, and whether it was intact."""

    started_s: float
    stored: list[tuple[Message, MessageId, bool]]


class ClientError(_Event, frozen=True):
    text: str


Event = Send | Receive | Ack | CursorSeen | Scan | ClientError


@dataclass
class History:
    """Each list is in the order in which its events happened."""

    subscriptions: dict[str, SubscriptionType]
    """Each existed before the first send."""
    crashes: bool = False
    """Whether a process or a connection may have died."""
    deduplication: bool = False
    drained: bool = False
    """Whether sending is over, and the subscriptions have had their time to receive and ack everything."""
    sends: list[Send] = field(default_factory=list)
    receives: list[Receive] = field(default_factory=list)
    acks: list[Ack] = field(default_factory=list)
    cursors: list[CursorSeen] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, *events: Event) -> None:
        for event in events:
            match event:
                case Receive():
                    self.receives.append(event)
                case Ack():
                    self.acks.append(event)
                case Send():
                    self.sends.append(event)
                case CursorSeen():
                    self.cursors.append(event)
                case Scan():
                    self.scans.append(event)
                case ClientError():
                    self.errors.append(event.text)
