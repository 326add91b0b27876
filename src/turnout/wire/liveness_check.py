"""Lets a client take the place of one whose connection has died unnoticed, as after a network failure."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from turnout.config.settings import Settings
from turnout.errors import BadHashRanges, ConsumerBusy, ProducerBusy, ProducerFenced
from turnout.runtime.tasks import for_each
from turnout.topics.client import Client

T = TypeVar("T")


async def _close_dead(settings: Settings, clients: Iterable[Client]) -> bool:
    """Returns whether any of them has gone."""
    distinct, timeout_s = list(dict.fromkeys(clients)), settings.liveness_check_ms / 1000
    return timeout_s > 0 and any(await for_each(distinct, lambda each: each.close_if_dead(timeout_s), len(distinct)))


async def past_dead_clients(
    settings: Settings, asking: Client, attempt: Callable[[], Awaitable[T]], holders: Callable[[], Iterable[Client]]
) -> T:
    """If the attempt is refused because of other clients, they are pinged. If one is dead, it is made again."""
    checked: set[Client] = {asking}
    while True:
        try:
            return await attempt()
        except (ConsumerBusy, ProducerBusy, ProducerFenced, BadHashRanges):
            suspects = [each for each in holders() if each not in checked]
            if not await _close_dead(settings, suspects):
                raise
            checked.update(suspects)
