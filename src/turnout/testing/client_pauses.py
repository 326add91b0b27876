"""How long clients waited. Time in which they had nothing to wait for does not count, so the rate does not matter."""

import math
from collections.abc import Iterable, Iterator

from turnout.testing.history import History, Message

Span = tuple[float, float]


def send_pauses(history: History) -> Iterator[Span]:
    """The spans in which a producer had a send under way and got no answer to any."""
    answered: dict[int, float] = {}
    for send in history.sends:
        yield max(send.started_s, answered.get(send.message.producer, -math.inf)), send.ended_s
        answered[send.message.producer] = send.ended_s


def receive_pauses(history: History) -> Iterator[Span]:
    """The spans in which a subscription lacked a message that had a receipt, and got nothing new."""
    receipts = {send.message: send.ended_s for send in history.sends if send.outcome == "ok"}
    arrivals: dict[str, dict[Message, float]] = {name: {} for name in history.subscriptions}
    for receive in history.receives:
        arrivals[receive.subscription].setdefault(receive.message, receive.at_s)
    for firsts in arrivals.values():
        times = sorted((at_s, receipts.get(message, math.inf)) for message, at_s in firsts.items())
        oldest_due_s = math.inf
        for index in reversed(range(len(times))):
            at_s, receipt_s = times[index]
            oldest_due_s = min(oldest_due_s, receipt_s)
            if oldest_due_s < at_s:
                yield max(oldest_due_s, times[index - 1][0] if index else -math.inf), at_s


def longest_s(pauses: Iterable[Span], since_s: float = -math.inf, until_s: float = math.inf) -> float:
    """The whole length of the longest pause that touches the window."""
    return max((end - start for start, end in pauses if end >= since_s and start <= until_s), default=0.0)
