"""The consumers of a shared subscription that can take a message, in the order of their turns. No I/O."""

from bisect import insort
from collections import OrderedDict

from turnout.topics.consumer import Consumer


class ReadyConsumers:
    """Finding the next one costs the same however many there are.

    A consumer that becomes ready must be added. One that is no longer ready is dropped when it is next looked at.
    """

    def __init__(self) -> None:
        self._by_priority: dict[int, OrderedDict[Consumer, None]] = {}
        self._priorities: list[int] = []

    def add(self, consumer: Consumer) -> bool:
        """Returns whether it is ready, and was not known to be."""
        priority = consumer.options.priority
        if not consumer.is_ready or consumer in self._by_priority.get(priority, ()):
            return False
        if priority not in self._by_priority:
            self._by_priority[priority] = OrderedDict()
            insort(self._priorities, priority)
        self._by_priority[priority][consumer] = None
        return True

    def discard(self, consumer: Consumer) -> None:
        if (equals := self._by_priority.get(priority := consumer.options.priority)) and consumer in equals:
            del equals[consumer]
            if not equals:
                del self._by_priority[priority]
                self._priorities.remove(priority)

    def has(self, consumer: Consumer) -> bool:
        if consumer.is_ready:
            return consumer in self._by_priority.get(consumer.options.priority, ())
        self.discard(consumer)
        return False

    def first(self) -> Consumer | None:
        """Of the best priority, the one that has waited longest."""
        while self._priorities:
            if (consumer := next(iter(self._by_priority[self._priorities[0]]))).is_ready:
                return consumer
            self.discard(consumer)
        return None

    def count_equals(self, consumer: Consumer) -> int:
        """How many have the priority of one that is ready. It may include some that no longer are."""
        return len(self._by_priority[consumer.options.priority])

    def end_turn(self, consumer: Consumer) -> None:
        self._by_priority[consumer.options.priority].move_to_end(consumer)
