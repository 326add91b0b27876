"""The operator's terminal: calls to any cluster's admin API, each of which is noted on the timeline."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from yarl import URL

from tests.simulation.network import CAUSE
from turnout.errors import Unavailable

_PATIENCE_S = 70


class Answer(NamedTuple):
    status: int | None
    """None if no broker answered."""
    body: object = None

    @property
    def is_done(self):
        return self.status is not None and self.status < 300

    @property
    def is_refused(self):
        """Then the command must have changed nothing."""
        return self.status is not None and 400 <= self.status < 500


class Admin:
    def __init__(self, world):
        self._world = world
        self._turn = 0

    async def get(self, cluster, path, **query):
        """None unless it succeeds."""
        answer = await self.exchange(cluster, "GET", path, None, query)
        return answer.body if answer.is_done else None

    async def call(self, cluster, method, path, body=None, **query):
        shown = " ".join(filter(None, (method, path, body is not None and json.dumps(body), query and str(query))))
        self._world.note(f"{cluster}: {shown}")
        line = len(self._world.timeline) - 1
        answer = await self.exchange(cluster, method, path, body, query)
        detail = answer.body.get("reason") or answer.body.get("id") if isinstance(answer.body, dict) else None
        self._world.timeline[line] += f"  -> {answer.status} at {self._world.loop.now:.3f} {detail or ''}"
        return answer

    async def must(self, cluster, method, path, body=None, **query):
        answer = await self.call(cluster, method, path, body, **query)
        assert answer.is_done, (cluster, method, path, answer)
        return answer.body

    @asynccontextmanager
    async def until_quiet(self):
        """Ends when no broker works on the calls made inside any more, even those that timed out or are late."""
        CAUSE.set(under_way := set())
        yield
        while under_way:
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.05)

    async def exchange(self, cluster, method, path, body, query):
        """Leaves nothing on the timeline."""
        brokers = [each for each in self._world.brokers_of(cluster) if each.is_listening]
        if not brokers:
            return Answer(None)
        self._turn += 1
        url = URL(f"http://{brokers[self._turn % len(brokers)].id}/admin/v2{path}")
        url = url.update_query({key: str(value).lower() for key, value in query.items()})
        data = b"" if body is None else json.dumps(body).encode()
        try:
            for _ in range(10):
                status, headers, content = await self._world.network.send(method, url, data, {}, _PATIENCE_S, None)
                if status != 307:
                    break
                url = URL(headers["Location"], encoded=True)
        except Unavailable:
            return Answer(None)
        if status == 500:
            self._world.fail("crash", f"{method} {path} on {cluster} answered 500: {content}")
        return Answer(status, json.loads(content) if content and "json" in headers["Content-Type"] else None)
