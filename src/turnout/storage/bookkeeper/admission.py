"""Asks a cluster's bookies whether they would serve a client, before it has written anything."""

import asyncio
import random
from contextlib import suppress
from typing import Final

from turnout.storage.bookkeeper.context import ClientContext
from turnout.storage.bookkeeper.handshake import BookieRefusal
from turnout.storage.ledger_storage import StorageAccessDenied

_BOOKIES_ASKED: Final = 5
_PLAIN_TIMEOUT_S: Final = 1.0
"""A plain answer takes one round trip, so stalled bookies need not hold up the client for longer."""


async def check(context: ClientContext, timeout_s: float) -> None:
    """Fails if a bookie refuses and none agrees. A bookie that is down proves nothing."""
    watcher, connector = context.bookie_watcher, context.channels.connector
    refusals: list[str] = []

    async def admits(bookie: str) -> bool:
        try:
            if address := await watcher.locate(bookie):
                await connector.check(*address)
                return True
        except BookieRefusal as refusal:
            refusals.append(f"bookie {bookie} {refusal}")
        except OSError:
            pass
        return False

    bookies = list(await watcher.writable())
    asking = [asyncio.create_task(admits(each)) for each in random.sample(bookies, min(len(bookies), _BOOKIES_ASKED))]
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PLAIN_TIMEOUT_S if connector.is_plain else timeout_s):
                for answer in asyncio.as_completed(asking):
                    if await answer:
                        return
    finally:
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)
    if refusals:
        raise StorageAccessDenied(f"cannot use {context.name}: {min(refusals)}")
