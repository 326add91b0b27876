"""The network between simulated processes: byte streams for the binary protocol, and HTTP exchanges."""

import asyncio
import contextvars
import itertools
from dataclasses import dataclass

from multidict import CIMultiDict

from tests.simulation.loop import PROCESS
from turnout.admin.http.routing import HttpRequest
from turnout.errors import Unavailable

CAUSE = contextvars.ContextVar("cause", default=None)
"""The set of requests that are under way for one command of the operator, on any broker."""


@dataclass
class NetworkFault:
    """What happens to one HTTP call."""

    kind: str
    """`slow`, `lost`, `lost reply`, or `late`: the caller sees a broken connection, and the request still arrives."""
    delay_s: float = 0.0


class Stream(asyncio.Transport):
    """One end of a connection. What is written arrives in order."""

    def __init__(self, network, process, protocol, port):
        super().__init__({"peername": ("10.0.0.1", port), "sockname": ("10.0.0.2", port)})
        self.process, self.protocol, self.peer = process, protocol, None
        self._network = network
        self._last_arrival = 0.0
        self._is_closed = False
        self._unread = None
        """A list, while reading is paused."""
        process.on_death[self] = self._hang_up

    def write(self, data):
        if not self._is_closed:
            self._post(self.peer._receive, data)

    def abort(self):
        if not self._is_closed:
            self._hang_up()
            self.process.call_at(self._network.loop.now, self.protocol.connection_lost, None)

    close = write_eof = abort

    def can_write_eof(self):
        return True

    def is_closing(self):
        return self._is_closed

    def set_write_buffer_limits(self, high=None, low=None):
        """The simulated network takes whatever is written."""

    def pause_reading(self):
        self._unread = []

    def resume_reading(self):
        unread, self._unread = self._unread, None
        self.process.call_at(self._network.loop.now, self._receive, b"".join(unread))

    def _hang_up(self):
        self._is_closed = True
        self._network.streams.pop(self, None)
        self.process.on_death.pop(self, None)
        self._post(self.peer.abort)

    def _post(self, callback, *arguments):
        self._last_arrival = max(self._last_arrival, self._network.loop.now + self._network.lag())
        self.peer.process.call_at(self._last_arrival, callback, *arguments)

    def _receive(self, data):
        if self._unread is not None:
            self._unread.append(data)
        elif not self._is_closed:
            self.protocol.data_received(data)


class Network:
    def __init__(self, loop, rng, trace):
        self.loop = loop
        self.hosts = {}
        """By name, the process and the node of each broker that is listening."""
        self.streams = {}
        self._last_late_call_s = 0.0
        self.mishap_for = lambda call_name: None
        self.on_call = lambda call_name: None
        self.on_contact = lambda process, host: None
        self.closed_hosts = set()
        """They take no connection for the binary protocol."""
        self._random = rng.random
        self._trace = trace
        self._ports = itertools.count(10_000)

    @property
    def late_calls(self):
        """Whether a call that was held back has yet to arrive."""
        return self.loop.now <= self._last_late_call_s

    def lag(self):
        return 0.0002 + 0.008 * self._random() ** 4

    async def connect(self, protocol, host, port, tls):
        await asyncio.sleep(self.lag())
        process, node = self._listener_at(host, refusal := ConnectionRefusedError(111, "Connection refused"))
        if host in self.closed_hosts:
            raise refusal
        port = next(self._ports)
        near = Stream(self, PROCESS.get(), protocol, port)
        far = Stream(self, process, process.context.copy().run(node.listener.accept), port)
        near.peer, far.peer = far, near
        self.streams[near] = None
        process.call_at(self.loop.now, far.protocol.connection_made, far)
        protocol.connection_made(near)

    async def send(self, method, url, body, headers, timeout_s, credentials):
        def no_answer(cause):
            return Unavailable(f"the broker at {url.origin()} does not answer: {cause}")

        def reply(answer):
            if not outcome.done():
                outcome.set_result(answer)

        def end(answer):
            under_way.discard(outcome)
            process.on_death.pop(outcome, None)
            self.loop.call_later(self.lag(), reply, None if kind == "lost reply" else answer, context=caller)

        async def read_body():
            return body

        async def serve():
            CAUSE.set(under_way)
            self._trace(method, url.host, url.raw_path)
            end(await node.api.answer(HttpRequest(method, url.relative(), CIMultiDict(headers), read_body)))

        await asyncio.sleep(self.lag())
        process, node = self._listener_at(url.host, no_answer("connection refused"))
        outcome, caller = self.loop.create_future(), contextvars.copy_context()
        name = url.name if "/internal/" in url.raw_path else "admin"
        mishap = self.mishap_for(name) if PROCESS.get().name != "outside" else None
        kind, delay_s = (mishap.kind, mishap.delay_s) if mishap else ("", 0.0)
        if kind == "lost":
            raise no_answer("connection reset")
        if (under_way := CAUSE.get()) is None or name != "admin":
            under_way = set()
        under_way.add(outcome)
        self.on_call(name)
        if delay_s:
            self._last_late_call_s = max(self._last_late_call_s, self.loop.now + delay_s)
        process.on_death[outcome] = lambda: end(None)
        process.call_at(self.loop.now + delay_s, lambda: process.spawn(serve()))
        try:
            async with asyncio.timeout(timeout_s):
                answer = None if kind == "late" else await outcome
        except TimeoutError:
            raise no_answer("timed out") from None
        if not answer:
            raise no_answer("connection reset")
        return answer

    async def close(self):
        """A broker closes its HTTP client, which here holds nothing."""

    def _listener_at(self, host, refusal):
        self.on_contact(PROCESS.get(), host)
        if not (found := self.hosts.get(host)) or not found[0].is_alive:
            raise refusal
        return found
