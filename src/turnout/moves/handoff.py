"""The sequence by which loaded topics leave a broker, for a transfer and for a migration in carry mode alike."""

from collections.abc import Awaitable, Callable

from prometheus_client import Histogram

from turnout.broker.incoming_topics import IncomingTopics
from turnout.runtime import clock
from turnout.topics.client import Redirect
from turnout.topics.topic import Topic

FindOwner = Callable[[], Awaitable[Redirect | None]]
"""Returns where the clients must go, or None if they must look the topic up."""


async def hand_off(
    incoming: IncomingTopics,
    pause: Histogram,
    seal: Callable[[], Awaitable[list[Topic]]],
    commit: Callable[[list[Topic]], Awaitable[None]],
    notify_receiver: FindOwner,
    recover: FindOwner | None = None,
) -> None:
    """Seals topics, commits their move, tells the receiver, and releases their clients, whatever has failed.

    The clients stay connected from the seal to the release, so they go straight to the right owner. If the commit
    fails, the topics may be loaded here again. So their state in memory is kept for that load, and `recover` finds
    out who has them. The error is then raised all the same.
    """
    sealed: list[Topic] = []
    to = None
    try:
        try:
            await commit(sealed := await seal())
        except Exception:
            for topic in sealed:
                incoming.expect(topic.handover())
            to = await recover() if recover else None
            raise
        to = await notify_receiver()
    finally:
        for topic in sealed:
            topic.release(to)
        if sealed:
            pause.observe(clock.monotonic() - min(topic.closing_since_s for topic in sealed))
