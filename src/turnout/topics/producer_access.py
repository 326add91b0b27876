"""Producer access modes: who may write while one producer has the topic to itself.

Each new sole producer raises the topic's epoch, which is stored. One that comes back with a lower epoch has been
replaced meanwhile, and is fenced for good.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, Protocol

from turnout.errors import ProducerBusy, ProducerFenced
from turnout.log.topic_log import TopicLog
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import wait_for_event
from turnout.topics.producer import AccessMode, Producer, ProducerOptions

EPOCH: Final = "pulsar.topic.epoch"
RETURN_S: Final = 10.0
"""How long a topic that has moved is kept for the producers that it had."""
_RECHECK_S: Final = 1.0
_HAS_EXCLUSIVE: Final = "Topic has an existing exclusive producer"


class ProducerRegistry(Protocol):
    """What the access modes need of their topic."""

    name: TopicName
    log: TopicLog
    producers: dict[str, Producer]
    released: asyncio.Event

    @property
    def publishers(self) -> list[Producer]: ...

    @property
    def is_closing(self) -> bool: ...

    def check_writable(self) -> None: ...

    def remove_producer(self, producer: Producer) -> None: ...

    def disconnect(self, producer: Producer) -> None: ...


class ProducerAccess:
    """One topic's exclusive producer, and the queue of those that wait for it. Pulsar has this in `AbstractTopic`.

    While there is an exclusive producer, no other is added. Waiting producers get their turns in the order of their
    requests. The epoch is stored before the producer that raised it is told of its success.
    """

    def __init__(self, topic: ProducerRegistry) -> None:
        self._topic = topic
        stored = topic.log.properties.get(EPOCH, "")
        self.epoch = int(stored) if stored.isdecimal() else -1
        self.exclusive_producer: str | None = None
        """The sole producer, whether it is connected, being admitted or on its way here."""
        self._expected: set[str] = set()
        self._queue: deque[asyncio.Event] = deque()
        self._expiry: asyncio.TimerHandle | None = None
        self._fencings = 0

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def to_hand_over(self) -> list[str]:
        """The producers that a waiting one must not get ahead of at the next owner."""
        if self.exclusive_producer:
            return [self.exclusive_producer]
        return [*self._expected, *(each.name for each in self._topic.publishers)] if self._queue else []

    def expect(self, names: Iterable[str], exclusive_producer: str | None) -> None:
        self._expected, self.exclusive_producer = set(names), exclusive_producer
        if self._expiry:
            self._expiry.cancel()
        if self._expected:
            self._expiry = asyncio.get_running_loop().call_later(RETURN_S, self._stop_expecting)

    def check(self, options: ProducerOptions) -> None:
        """As a producer is added."""
        if options.access is not AccessMode.Shared:
            if self.exclusive_producer != options.name:
                raise ProducerFenced(f"another producer has taken {self._topic.name} for itself")
        elif self.exclusive_producer or (self._queue and options.name not in self._expected and not options.attempt):
            raise ProducerBusy(
                f"{_HAS_EXCLUSIVE}: {self._topic.name} has an exclusive producer, or one is waiting for it"
            )
        self._expected.discard(options.name)

    async def claim(
        self, options: ProducerOptions, epoch: int | None, still_wanted: Callable[[], None], queued: Callable[[], None]
    ) -> None:
        """Makes the producer the holder. If it is not added after all, the caller must say that it has `left`."""
        self._check_epoch(epoch)
        if self.exclusive_producer == options.name and (epoch == self.epoch or options.name in self._expected):
            if former := self._topic.producers.get(options.name):  # Its last connection has died unnoticed.
                self._topic.disconnect(former)
        elif options.access is AccessMode.ExclusiveWithFencing:
            self._fence()
        elif self._is_taken(options.name) or self._queue:
            if options.access is AccessMode.Exclusive:
                opening = _HAS_EXCLUSIVE if self.exclusive_producer else "Topic has existing shared producers"
                raise ProducerFenced(f"{opening}: {self._topic.name} has another producer")
            queued()
            await self._wait_for_turn(options.name, still_wanted)
            self._check_epoch(epoch)
        self._expected.discard(options.name)
        self.exclusive_producer, self.epoch = options.name, self.epoch + 1 if epoch is None else epoch
        try:
            if self._topic.log.properties.get(EPOCH) != str(self.epoch):
                await self._topic.log.set_properties({EPOCH: str(self.epoch)})
        except BaseException:
            self.left(options.name)
            raise

    def left(self, name: str) -> None:
        self._expected.discard(name)
        if self.exclusive_producer == name and name not in self._topic.producers:
            self.exclusive_producer = None
        if self._queue:
            self._queue[0].set()

    def wake_all(self) -> None:
        for turn in self._queue:
            turn.set()

    def _stop_expecting(self) -> None:
        for name in list(self._expected):
            self.left(name)

    def _check_epoch(self, epoch: int | None) -> None:
        if epoch is not None and epoch < self.epoch:
            raise ProducerFenced(f"another producer has had {self._topic.name} since: its epoch is now {self.epoch}")

    def _is_taken(self, asking: str) -> bool:
        return bool(self.exclusive_producer or self._expected - {asking} or self._topic.publishers)

    def _fence(self) -> None:
        """What they have sent is ahead of the newcomer's in the log, and still gets its receipts."""
        self._fencings += 1
        self._expected.clear()
        self.wake_all()
        for producer in self._topic.publishers:
            producer.stop()
            self._topic.remove_producer(producer)
            producer.when_drained(partial(self._topic.disconnect, producer))

    async def _wait_for_turn(self, name: str, still_wanted: Callable[[], None]) -> None:
        self._queue.append(turn := asyncio.Event())
        fencings = self._fencings
        try:
            while self._queue[0] is not turn or self._is_taken(name):
                await wait_for_event(turn, _RECHECK_S)
                still_wanted()
                if self._topic.is_closing:  # It stays in line until the handover record has been made.
                    await self._topic.released.wait()
                self._topic.check_writable()
                if self._fencings != fencings:
                    raise ProducerFenced(f"another producer has taken {self._topic.name}, with fencing")
        finally:
            self._queue.remove(turn)
            if self._queue:
                self._queue[0].set()
