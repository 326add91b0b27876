"""Runs one topic's route for many topics, each on the broker that owns it."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import urlencode

import msgspec

from turnout.admin.http import pulsar_routing
from turnout.admin.http.routing import AdminRequest, Handler, RawResponse, Route
from turnout.auth.principals import bearer
from turnout.broker.broker import NotOwner
from turnout.cluster.membership import BrokerInfo
from turnout.errors import NotAllowed, TurnoutError
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each, time_sliced
from turnout.topics.topic import Topic


async def on_topic(call: AdminRequest, route: Route, name: TopicName, **segments: str) -> Any:
    route = route if route.is_persistent == name.persistent else route.in_domain(persistent=name.persistent)
    call = dataclasses.replace(call, route=route, segments={**call.segments, "topic": name.encoded, **segments})
    try:
        return await route.handler(call)
    except NotOwner as error:
        owner = error.owner
    answer = await _forward(owner, call)
    return msgspec.json.decode(answer) if answer else None


async def read_from(owner: BrokerInfo, call: AdminRequest) -> RawResponse:
    """For a caller that has been authorized here, and cannot follow a redirect."""
    return RawResponse(await _forward(owner, call), "application/json")


async def _forward(owner: BrokerInfo, call: AdminRequest) -> bytes:
    # The caller was authorized for the whole of this, and a certificate could not be passed on.
    headers = {"Authorization": bearer(call.cluster.stores.broker_secret), "Content-Type": "application/json"}
    path = f"{call.route.path.format_map(call.segments)}?{urlencode(call.query)}"
    if owner.is_pulsar:  # It takes this broker's own credentials instead, and must not learn the secret.
        del headers["Authorization"]
        path = pulsar_routing.path_for_pulsar(call)
    url = owner.web(secure=call.cluster.settings.client_tls) + path
    return await call.cluster.http.request(call.route.method, url, call.data, headers)


async def on_topics(
    call: AdminRequest, route: Route, names: Iterable[TopicName], tolerate: int = 0, **segments: str
) -> dict[TopicName, Any]:
    """Leaves out each topic that answers with the status `tolerate`."""
    answers: dict[TopicName, Any] = {}

    async def ask(name: TopicName) -> None:
        await asyncio.sleep(0)  # A topic that is loaded here answers without ever waiting.
        try:
            answers[name] = await on_topic(call, route, name, **segments)
        except TurnoutError as error:
            if getattr(error, "http_status", error.status) != tolerate:
                raise

    await for_each(names := list(names), ask)
    return {name: answers[name] async for name in time_sliced(names) if name in answers}


async def partitions_of(call: AdminRequest) -> list[TopicName]:
    """None unless the call's topic is partitioned."""
    topic = call.topic
    return [topic.partition(index) async for index in time_sliced(range(await call.cluster.catalog.partitions(topic)))]


def over_partitions(
    combine: Callable[[list[Any]], object] = lambda _: None, tolerate: int = 0
) -> Callable[[Handler], Handler]:
    """Lets a route take a partitioned topic. `tolerate` is a status that some partitions may answer, but not all."""

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        async def on_partitions(call: AdminRequest) -> object:
            if not (partitions := await partitions_of(call)):
                return await handler(call)
            answers = await on_topics(call, call.route, partitions, tolerate)
            return combine(list(answers.values()) or [await on_topic(call, call.route, partitions[0])])

        return on_partitions

    return decorate


async def in_one_log(call: AdminRequest, use: Callable[[Topic], Awaitable[object]]) -> object:
    """For a route that a partitioned topic as a whole cannot answer."""
    if await partitions_of(call):
        raise NotAllowed(
            "This call on a partitioned topic is not allowed: each partition has its own entries. "
            f"Name a partition of {call.topic}"
        )
    return await call.broker.with_topic(call.topic, False, use)


async def by_name(answers: Mapping[TopicName, object]) -> dict[str, msgspec.Raw]:
    """Encodes the answers one by one, since all at once could hold the event loop up."""
    return {str(name): msgspec.Raw(msgspec.json.encode(answer)) async for name, answer in time_sliced(answers.items())}
