"""HTTP calls from one broker to another."""

from collections.abc import Mapping
from typing import Final

import aiohttp
import msgspec
from yarl import URL

from turnout.model.errors import NotFound, TurnoutError, Unavailable

_CONNECT_S: Final = 5.0


class PeerRefused(TurnoutError):
    """Another broker's answer, to be passed on as it came."""

    def __init__(self, http_status: int, reason: str) -> None:
        super().__init__(reason)
        self.http_status = http_status


class Peers:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str], timeout_s: float = 120
    ) -> bytes:
        """`url` is encoded already. `Unavailable` leaves open whether the other broker acted."""
        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        timeout, target = aiohttp.ClientTimeout(total=timeout_s, connect=_CONNECT_S), URL(url, encoded=True)
        try:
            async with self._session.request(method, target, data=body, headers=headers, timeout=timeout) as response:
                answer = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"the broker at {target.origin()} does not answer: {error or 'timed out'}") from None
        if response.status < 300:
            return answer
        try:
            reason = str(msgspec.json.decode(answer)["reason"])
        except (msgspec.DecodeError, KeyError, TypeError):
            reason = f"the broker at {target.origin()} answered {response.status}"
        for kind in (Unavailable, NotFound):
            if response.status == kind.status:
                raise kind(reason)
        raise PeerRefused(response.status, reason)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
