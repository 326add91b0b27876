"""The rates and backlog of this broker's topics over the last minutes, kept in memory for plots.

Time is counted in ticks since 1970, so the samples of different brokers line up and can be added. A topic's history
stays on each broker that had it, and so its plot has no break where it was transferred.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

import msgspec

from turnout.log.message_backlog import message_backlog
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import time_sliced
from turnout.topics.topic import Topic

TICK_S: Final = 10
TICKS: Final = 90
"""How many samples are kept, which makes a quarter of an hour."""


class RateSample(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    msg_rate_in: float
    msg_rate_out: float
    backlog: float
    """In messages, of the subscription that is furthest behind."""

    def __add__(self, other: "RateSample") -> "RateSample":
        rate_in, rate_out = self.msg_rate_in + other.msg_rate_in, self.msg_rate_out + other.msg_rate_out
        return RateSample(rate_in, rate_out, self.backlog + other.backlog)


class SampleSeries:
    """One topic's samples. It stores a run of equal ones once, so an idle topic takes no more room as time passes.

    It holds no run that ended more than `TICKS` before the last one, which makes 2.5 kB at most.
    """

    __slots__ = ("_ticks", "_values")

    def __init__(self) -> None:
        self._ticks = array("q")
        """The first and the last tick of each run."""
        self._values = array("f")

    @property
    def last_tick(self) -> int:
        return self._ticks[-1]

    def add(self, tick: int, rate_in: float, rate_out: float, backlog: float) -> None:
        """Ignores a tick that is not after the last, as when the clock has been set back."""
        ticks, values = self._ticks, array("f", (rate_in, rate_out, backlog))
        if ticks and tick <= ticks[-1]:
            return
        if ticks and tick == ticks[-1] + 1 and self._values[-3:] == values:
            ticks[-1] = tick
        else:
            ticks.extend((tick, tick))
            self._values.extend(values)
        while ticks[1] <= tick - TICKS:
            del ticks[:2], self._values[:3]

    def runs(self) -> Iterator[tuple[int, int, RateSample]]:
        for at in range(len(self._ticks) // 2):
            yield self._ticks[2 * at], self._ticks[2 * at + 1], RateSample(*self._values[3 * at : 3 * at + 3])


async def added_up(series: Iterable[SampleSeries], since_tick: int) -> dict[int, RateSample]:
    """By tick. Runs that cover the same ticks are added first, since those of idle partitions mostly do."""
    by_span: dict[tuple[int, int], RateSample] = {}
    async for each in time_sliced(series):
        for first, last, sample in each.runs():
            span = (max(first, since_tick), last)
            by_span[span] = by_span[span] + sample if span in by_span else sample
    total: dict[int, RateSample] = {}
    async for (first, last), sample in time_sliced(by_span.items()):
        for tick in range(first, last + 1):
            total[tick] = total[tick] + sample if tick in total else sample
    return total


class _Counters(NamedTuple):
    """As they stood at a topic's last sample. They start from zero at each load, which `load` tells apart."""

    load: int
    at_s: float
    messages_in: int
    messages_out: int


class RateHistory:
    """The series of each topic that this broker has had loaded within the last `TICKS`.

    It reads the counters that topics keep anyway, once in each tick, so it adds no work for a message.
    """

    def __init__(self) -> None:
        self.series: dict[TopicName, SampleSeries] = {}
        self._counters: dict[TopicName, _Counters] = {}

    async def sample(self, topics: Iterable[Topic], tick: int) -> None:
        counters = {}
        async for topic in time_sliced(topics):
            subscriptions, index = topic.subscriptions.values(), topic.log.index
            sent = sum(each.meter.messages for each in subscriptions)
            now = _Counters(topic.log.opened_after, clock.monotonic(), topic.publish_path.meter.messages, sent)
            before = self._counters.get(topic.name)
            if not before or before.load != now.load:
                before = _Counters(now.load, now.at_s - TICK_S, 0, 0)
            elapsed_s = max(1.0, now.at_s - before.at_s)
            if not (series := self.series.get(topic.name)):
                series = self.series[topic.name] = SampleSeries()
            series.add(
                tick,
                max(0, now.messages_in - before.messages_in) / elapsed_s,
                max(0, now.messages_out - before.messages_out) / elapsed_s,  # A subscription may have gone.
                max((message_backlog(index, each.cursor.acks).messages for each in subscriptions), default=0),
            )
            counters[topic.name] = now
        self._counters = counters
        if len(self.series) > len(counters):
            async for name, series in time_sliced(list(self.series.items())):
                if series.last_tick <= tick - TICKS:
                    del self.series[name]
