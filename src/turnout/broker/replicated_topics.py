"""Keeps replicated topics loaded, so that a backlog drains and a remote topic is created with no client in sight."""

import asyncio
import logging
from contextlib import suppress
from typing import Final

from turnout.broker.gate import Broker
from turnout.cluster.bundles import Bundle
from turnout.model.errors import NotFound, TurnoutError, Unavailable
from turnout.model.tasks import for_each, wait_for_event
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import environment

log = logging.getLogger(__name__)

_SHORTEST_REST_S: Final = 1.0
_LONGEST_REST_S: Final = 30.0
_REST_PER_SECOND_OF_WORK: Final = 200


async def keep_replicated_topics_loaded(broker: Broker) -> None:
    asked, failures = broker.remotes.topics_changed, set[str]()
    while True:
        started_s, before, failures = environment.monotonic(), failures, set()
        try:
            await _sweep(broker, failures)
        except TurnoutError as error:
            _note(failures, "the replicated topics", error)
        for failure in failures - before:
            log.warning("%s", failure)
        took_s = environment.monotonic() - started_s
        await asyncio.sleep(min(took_s, _SHORTEST_REST_S))
        await wait_for_event(asked, min(_LONGEST_REST_S, max(_SHORTEST_REST_S, _REST_PER_SECOND_OF_WORK * took_s)))


async def _sweep(broker: Broker, failures: set[str]) -> None:
    async def load(topic: TopicName) -> None:
        try:
            await broker.acquire(topic)
        except TurnoutError as error:
            _note(failures, topic, error)

    directory = broker.cluster.directory
    if broker.refusal or len(await directory.clusters()) < 2:
        return
    for tenant in await directory.tenants():
        with suppress(NotFound):
            for namespace in await directory.namespaces(tenant):
                await for_each(await _to_load(broker, namespace), load)


async def _to_load(broker: Broker, namespace: NamespaceName) -> list[TopicName]:
    policies = broker.cluster.policies
    if not (reach := await policies.namespace_reach(namespace, fresh=False)).is_served:
        return []
    if not reach.remotes:
        own = {topic for topic in await policies.topics_with_own(namespace) if (await policies.reach(topic)).remotes}
        if not own:
            return []
    boundaries, is_mine, found = await broker.ownership.boundaries(namespace), dict[Bundle, bool](), []
    for topic in await broker.cluster.catalog.topics(namespace):
        if topic not in broker.topics and (reach.remotes or topic.base in own):
            if (bundle := boundaries.bundle_of(topic)) not in is_mine:
                is_mine[bundle] = (await broker.lookup(topic)).ref == broker.membership.me.ref
            if is_mine[bundle]:
                found.append(topic)
    return found


def _note(failures: set[str], subject: object, error: TurnoutError) -> None:
    if not isinstance(error, Unavailable | NotFound):  # Those mean that it is moving, or gone.
        failures.add(f"cannot load {subject} yet: {error}")
