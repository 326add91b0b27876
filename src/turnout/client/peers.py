"""HTTP calls from one broker to another."""

from collections.abc import Mapping
from typing import Final

import aiohttp
import msgspec
from yarl import URL

from turnout.client.credentials import Credentials, tls_failure
from turnout.model.errors import NotFound, TurnoutError, Unavailable

_CONNECT_S: Final = 5.0
_MAX_REDIRECTS: Final = 10


class PeerRefused(TurnoutError):
    """Another broker's answer, to be passed on as it came."""

    def __init__(self, http_status: int, reason: str) -> None:
        super().__init__(reason)
        self.http_status = http_status


class Peers:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        timeout_s: float = 120,
        *,
        credentials: Credentials | None = None,
    ) -> bytes:
        """`url` is encoded already. `Unavailable` leaves open whether the other broker acted.

        It logs in with `credentials`, by default the broker's own, unless `headers` has an `Authorization`.
        """
        credentials = credentials or self._credentials
        headers = headers if "Authorization" in headers else {**credentials.headers(), **headers}
        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        timeout, target = aiohttp.ClientTimeout(total=timeout_s, connect=_CONNECT_S), URL(url, encoded=True)
        try:
            for _ in range(_MAX_REDIRECTS):  # aiohttp would follow them without the credentials.
                tls = credentials.context() if target.scheme == "https" else True
                async with self._session.request(
                    method, target, data=body, headers=headers, timeout=timeout, ssl=tls, allow_redirects=False
                ) as response:
                    answer = await response.read()
                if response.status not in (307, 308):
                    break
                onward = target.join(URL(response.headers.get("Location", ""), encoded=True))
                if onward.scheme not in ("https", target.scheme):
                    raise Unavailable(f"the broker at {target.origin()} redirected away from TLS")
                target = onward
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = tls_failure(error.__cause__) or str(error) or "timed out"
            raise Unavailable(f"the broker at {target.origin()} does not answer: {cause}") from None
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
