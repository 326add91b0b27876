"""The one way in which a move asks another broker to do something. Every call is safe to repeat."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

import msgspec

from turnout.auth.principals import bearer
from turnout.broker.broker import Broker, NotOwner
from turnout.cluster.membership import BrokerInfo
from turnout.errors import BadRequest, NotAllowed, Unavailable
from turnout.protocol.names import TopicName

ROUTE: Final = "/internal/v1"
"""A call whose meaning changes gets a new name, so that brokers of two releases can share a cluster."""

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class ServedByPulsar(Unavailable):
    """The call was meant for a topic's owner, which is an Apache Pulsar broker. Trying again here is of no use."""


@dataclass(frozen=True)
class RpcMethod(Generic[Request, Answer]):
    """A call between brokers. Its name and the fields of its request and answer are kept from release to release."""

    name: str
    request: type[Request]
    answer: type[Answer]
    timeout_s: float = 60


class BrokerRpc:
    """Makes and serves calls between the brokers of one cluster, as MessagePack over the admin port.

    A call carries the secret that the brokers share. One that is addressed to this broker runs directly.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._http = broker.cluster.http
        self._headers = {"Authorization": bearer(broker.cluster.stores.broker_secret)}
        self._served: dict[str, tuple[type, Callable[[Any], Awaitable[Any]]]] = {}

    @property
    def is_closed(self) -> bool:
        return self._broker.is_closed

    def serve(self, call: RpcMethod[Request, Answer], handler: Callable[[Request], Awaitable[Answer]]) -> None:
        self._served[call.name] = (call.request, handler)

    async def to(self, broker: BrokerInfo, call: RpcMethod[Request, Answer], request: Request) -> Answer:
        if broker.ref == self._broker.membership.me.ref:
            answer: Answer = await self._served[call.name][1](request)
            return answer
        if broker.is_pulsar:
            raise ServedByPulsar(f"this is served by the Apache Pulsar broker {broker.ref.id}. Please redo the lookup")
        url = f"{broker.web(secure=self._broker.cluster.settings.client_tls)}{ROUTE}/{call.name}"
        body = msgspec.msgpack.encode(request)
        data = await self._http.request("POST", url, body, self._headers, call.timeout_s)
        return msgspec.msgpack.decode(data, type=call.answer)

    async def to_owner(self, topic: TopicName, call: RpcMethod[Request, Answer], request: Request) -> Answer:
        """Raises `Unavailable` if the topic changes hands meanwhile."""
        return await self.to(await self._broker.lookup(topic), call, request)

    async def answer(self, name: str, body: bytes) -> bytes:
        if name not in self._served:
            raise NotAllowed(
                f"this broker knows no call {name!r}, so it runs an older Turnout. Finish upgrading the cluster first"
            )
        kind, handler = self._served[name]
        try:
            request: object = msgspec.msgpack.decode(body, type=kind)
        except msgspec.DecodeError as error:
            raise BadRequest(f"invalid {name} call: {error}") from None
        try:
            return msgspec.msgpack.encode(await handler(request))
        except NotOwner as error:  # A redirect would drop the caller's credentials.
            raise Unavailable(str(error)) from None
