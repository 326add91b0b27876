"""Who is on one connection, for how long that holds, and what each of its requests needs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import Any, Final

from turnout.auth.authenticator import Authenticator, ProxyClaim
from turnout.auth.principals import UNCHECKED, Access, Principal, RequiredPermission
from turnout.cluster.authorization import Authorizer
from turnout.errors import Forbidden, TurnoutError, Unauthenticated
from turnout.model.effective_clusters import REPLICATOR_PREFIX
from turnout.protocol.frames import MalformedFrame, encode
from turnout.protocol.names import NamespaceName, TopicName, as_text
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks
from turnout.wire.frame_transport import FrameTransport
from turnout.wire.replies import NO_REQUEST, refusal

log = logging.getLogger(__name__)

_REFRESH: Final = b"PulsarAuthRefresh"
"""The challenge that asks a client for its present credentials."""
_CHALLENGE_AGAIN_S: Final = 0.5


def _on_topic(access: Access) -> Callable[[Any], Iterable[RequiredPermission]]:
    return lambda request: [RequiredPermission.on(access, TopicName.parse_any(request.topic))]


def need_of_producer(topic: TopicName, name: str) -> RequiredPermission:
    """A replicator moves subscriptions, and decides what counts as a duplicate from its cluster."""
    return RequiredPermission.on(Access.TENANT_ADMIN if name.startswith(REPLICATOR_PREFIX) else Access.PRODUCER, topic)


def _to_produce(request: wire.Producer) -> Iterable[RequiredPermission]:
    topic = TopicName.parse_any(request.topic)
    yield need_of_producer(topic, as_text(request.name))
    if request.initial_subscription:
        yield RequiredPermission.on(Access.CONSUMER, topic, as_text(request.initial_subscription))


def _to_subscribe(request: wire.Subscribe) -> Iterable[RequiredPermission]:
    return [RequiredPermission.on(Access.CONSUMER, TopicName.parse_any(request.topic), as_text(request.subscription))]


def _to_list(request: Any) -> Iterable[RequiredPermission]:
    return [RequiredPermission.on(Access.CLIENT, NamespaceName.parse(request.namespace))]


def _nothing_more(_: object) -> Iterable[RequiredPermission]:
    return ()


NEEDS: Final[dict[str, Callable[[Any], Iterable[RequiredPermission]]]] = {
    "producer": _to_produce,
    "subscribe": _to_subscribe,
    "add_schema": _on_topic(Access.PRODUCER),
    **dict.fromkeys(("list_topics", "watch_topics"), _to_list),
    **dict.fromkeys(("lookup", "partitions", "get_schema"), _on_topic(Access.CLIENT)),
    # These act on what the connection has opened, which it loses with the permission.
    **dict.fromkeys(("close_producer", "close_consumer", "unsubscribe", "seek", "last_id"), _nothing_more),
    **dict.fromkeys(("consumer_stats", "close_watcher"), _nothing_more),
    # These are refused to everyone.
    **dict.fromkeys(("new_transaction", "coordinator_connect"), _nothing_more),
}
"""A request that is not listed is for superusers."""


def is_proxied(connect: wire.Connect) -> bool:
    """A proxy that authenticates no one names no client, but it still gives its version."""
    return bool(connect.original_principal or connect.proxy_version)


def _claim_of(connect: wire.Connect) -> ProxyClaim:
    role, method = as_text(connect.original_principal), as_text(connect.original_auth_method)
    return ProxyClaim(role if role.strip() else "", method, connect.original_auth_data, as_text(connect.proxy_version))


def _valid_for_s(caller: Principal | None) -> float | None:
    return None if caller is None or caller.expires_at_s is None else caller.expires_at_s - clock.time()


class _Timer(Enum):
    EXPIRY = auto()
    """For the caller's credentials, and then for the time that it has to replace them."""
    PROXY_EXPIRY = auto()
    CHALLENGE = auto()


class ConnectionAuth:
    """One connection's credentials. In Pulsar this is `AuthenticationState`, with the authorization checks of
    `ServerCnx`.

    The role never changes during a connection. When the credentials expire, the client is asked for new ones, and its
    requests wait until it has answered or its time is up. A proxy passes that question on to its client, so it cannot
    be asked for its own: the connection ends when those expire. Credentials whose key or password has been withdrawn
    count as expired from that moment.
    """

    def __init__(
        self,
        authorizer: Authorizer,
        grace_s: float,
        authenticator: Authenticator,
        connection: FrameTransport,
        tasks: Tasks,
    ) -> None:
        self._authorizer = authorizer
        self._grace_s = grace_s
        self._authenticator = authenticator
        self._connection = connection
        self._tasks = tasks
        self.caller: Principal | None = None
        self._is_checking = False
        self._can_renew = False
        self._valid = asyncio.Event()
        """Clear while the credentials have expired, and set again when the connection ends."""
        self._turn = asyncio.Lock()
        self._timers: dict[_Timer, asyncio.TimerHandle] = {}
        self._client_proof = b""
        """Through a proxy: the client's credentials as they were last forwarded."""
        self._has_ended = False

    def begin(self, connect: wire.Connect, admitted: Callable[[], None]) -> None:
        if not self._authenticator.methods:
            self.caller = UNCHECKED
            admitted()
            return
        self._can_renew = connect.features.auth_refresh
        credentials = (as_text(connect.auth_method), connect.auth_data, self._connection.certificate)
        if is_proxied(connect):
            self._client_proof = connect.original_auth_data
            self._identify(partial(self._authenticator.identify_proxied, *credentials, _claim_of(connect)), admitted)
        else:
            self._identify(partial(self._authenticator.identify, *credentials), admitted)

    def renew(self, response: wire.AuthResponse) -> None:
        if not (self.caller and self._authenticator.methods) or self._has_ended:
            return
        proof, certificate = response.proof.data, self._connection.certificate
        if self.caller.proxy:
            if proof == self._client_proof and not self._valid.is_set():
                # A proxy whose clock is behind ours answers with what it has, and does not ask its client yet.
                self._set_timer(_Timer.CHALLENGE, _CHALLENGE_AGAIN_S, self._challenge)
                return
            self._client_proof = proof
        self._identify(partial(self._authenticator.identify_again, self.caller, proof, certificate), lambda: None)

    def check_withdrawn(self) -> None:
        if not self.caller or self._has_ended:
            return
        if self.caller.proxy and self._authenticator.has_withdrawn(self.caller.proxy):
            self.refuse(
                Unauthenticated("the proxy's own credentials have been withdrawn. It must connect with new ones")
            )
        elif self._valid.is_set() and self._authenticator.has_withdrawn(self.caller):
            self._ask_for_new(Unauthenticated("the token's key, or the password, has been withdrawn"))

    def end(self) -> None:
        self._has_ended = True
        self._valid.set()
        while self._timers:
            self._timers.popitem()[1].cancel()

    async def check(self, name: str, request: Any) -> None:
        """Requests pass in the order in which they came, so that a close cannot overtake what it closes."""
        if not self._authenticator.methods:
            return
        async with self._turn:
            await self._valid.wait()
            if self._has_ended or not self.caller:
                raise Unauthenticated("the connection has ended")
            if name in ("lookup", "partitions") and as_text(request.original_principal) not in ("", self.caller.role):
                raise Forbidden(
                    "a request cannot name another role than its connection's. Leave original_principal out"
                )
            if not self._authorizer.is_superuser(self.caller):
                for need in NEEDS[name](request) if name in NEEDS else [RequiredPermission(Access.SUPERUSER)]:
                    await self._authorizer.check(self.caller, need)

    @property
    def is_limited(self) -> bool:
        return self.caller is not None and not self._authorizer.is_superuser(self.caller)

    async def has_lost(self, need: RequiredPermission) -> bool:
        """While the metadata store cannot say, a client keeps what it has."""
        try:
            if self.caller:
                await self._authorizer.check(self.caller, need)
        except TurnoutError as error:
            if isinstance(error, Forbidden):
                log.warning("closing a producer, consumer or watcher of %s: %s", self._connection.address, error)
                return True
        return False

    def _identify(self, prove: Callable[[], Awaitable[Principal]], then: Callable[[], None]) -> None:
        async def identify() -> None:
            try:
                caller = await prove()
                if caller.expires_at_s is not None and caller.expires_at_s <= clock.time():
                    raise Unauthenticated("the credentials have expired")
            except TurnoutError as error:
                self.refuse(error)
                return
            self._is_checking = False
            if not self._has_ended:
                self.caller = caller
                self._valid.set()
                self._set_timer(_Timer.EXPIRY, _valid_for_s(caller), self._expire)
                self._set_timer(_Timer.PROXY_EXPIRY, _valid_for_s(caller.proxy), self._expire_proxy)
                then()
                self.check_withdrawn()  # It may have happened during the check.

        if self._is_checking:
            raise MalformedFrame("it sent credentials again before the first were checked")
        self._is_checking = True
        self._tasks.spawn(identify())

    def _expire(self) -> None:
        if self._can_renew and (left_s := _valid_for_s(self.caller) or 0) > 0:
            # A timer may be early, or the clock set.
            self._set_timer(_Timer.EXPIRY, left_s + 0.001, self._expire)
        else:
            self._ask_for_new(Unauthenticated("the credentials have expired"))

    def _ask_for_new(self, or_else: Unauthenticated) -> None:
        """Sends and acks flow on for the grace, since the answer may be queued behind them. Requests wait for it."""
        if not self.caller or not self._can_renew:
            self.refuse(or_else)
        else:
            self._valid.clear()
            self._challenge()
            self._set_timer(_Timer.EXPIRY, self._grace_s, lambda: self.refuse(or_else))

    def _expire_proxy(self) -> None:
        self.refuse(Unauthenticated("the proxy's own credentials have expired. It must connect with new ones"))

    def _challenge(self) -> None:
        if self.caller and not self._valid.is_set():
            challenge = wire.AuthProof(method=self.caller.method, data=_REFRESH)
            self._connection.write(encode(auth_challenge=wire.AuthChallenge(challenge=challenge)))

    def _set_timer(self, timer: _Timer, delay_s: float | None, action: Callable[[], None]) -> None:
        if former := self._timers.pop(timer, None):
            former.cancel()
        if delay_s is not None:
            self._timers[timer] = asyncio.get_running_loop().call_later(delay_s, action)

    def refuse(self, error: TurnoutError) -> None:
        self.end()
        self._connection.refuse_with(refusal("connect", NO_REQUEST, error), str(error))
