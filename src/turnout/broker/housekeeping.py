"""Work that falls due with time: rollover by age, retention and TTL."""

import asyncio
import logging
from typing import Final

from turnout.broker.gate import Broker
from turnout.model.errors import TurnoutError

log = logging.getLogger(__name__)

_LONGEST_TIDY_INTERVAL_S: Final = 10.0
_TOPICS_PER_TURN: Final = 100


async def run_maintenance(broker: Broker) -> None:
    settings = broker.cluster.settings
    while True:
        await asyncio.sleep(min(settings.retention_check_s, _LONGEST_TIDY_INTERVAL_S))
        for count, topic in enumerate(broker.loaded, 1):
            if not topic.is_closing:
                topic.tidy()
            if count % _TOPICS_PER_TURN == 0:
                await asyncio.sleep(0)


async def expire_messages(broker: Broker) -> None:
    while True:
        await asyncio.sleep(broker.cluster.settings.expiry_check_minutes * 60)
        for topic in list(broker.topics.values()):
            try:
                await topic.apply_ttl()
            except TurnoutError as error:
                log.warning("cannot apply the TTL of %s: %s", topic.name, error)
