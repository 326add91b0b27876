"""Calls from one broker to another, on aiohttp."""

import io
from collections.abc import Mapping
from typing import Final, NamedTuple, Protocol

import aiohttp
import msgspec
from yarl import URL

from turnout.client.credentials import Credentials, tls_failure
from turnout.errors import NotFound, TurnoutError, Unavailable

_CONNECT_S: Final = 5.0
_MAX_REDIRECTS: Final = 10


class HttpAnswer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpTransport(Protocol):
    async def send(
        self, method: str, url: URL, body: bytes, headers: Mapping[str, str], timeout_s: float, credentials: Credentials
    ) -> HttpAnswer:
        """Raises `Unavailable` if no answer comes, which leaves open whether the other broker acted."""

    async def close(self) -> None: ...


class AiohttpTransport:
    """Keeps connections open for the next call. Its session is made at the first call, on the broker's event loop."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, url: URL, body: bytes, headers: Mapping[str, str], timeout_s: float, credentials: Credentials
    ) -> HttpAnswer:
        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        timeout = aiohttp.ClientTimeout(total=timeout_s, connect=_CONNECT_S)
        try:
            tls = credentials.context() if url.scheme == "https" else True
            async with self._session.request(
                method, url, ssl=tls, allow_redirects=False, data=body, headers=headers, timeout=timeout
            ) as response:
                content = io.BytesIO()  # `read` would hold a large entry twice, as its parts and as their join.
                async for part in response.content.iter_any():
                    content.write(part)
                return HttpAnswer(response.status, response.headers, content.getvalue())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = tls_failure(error.__cause__) or str(error) or "timed out"
            raise Unavailable(f"the broker at {url.origin()} does not answer: {cause}") from None

    async def close(self) -> None:
        """A later call opens new connections."""
        if session := self._session:
            self._session = None
            await session.close()


class HttpRefused(TurnoutError):
    """Another broker's answer, to be passed on as it came."""

    def __init__(self, http_status: int, reason: str) -> None:
        super().__init__(reason)
        self.http_status = http_status


class HttpClient:
    """Calls the admin API or the internal routes of another broker, and turns each refusal into an error.

    It follows a redirect with the same method, body and credentials, but never from HTTPS to HTTP.
    """

    def __init__(self, transport: HttpTransport, credentials: Credentials) -> None:
        self._transport = transport
        self.credentials = credentials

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
        credentials = credentials or self.credentials
        headers = headers if "Authorization" in headers else {**credentials.headers(), **headers}
        target = URL(url, encoded=True)
        for _ in range(_MAX_REDIRECTS):  # aiohttp would follow them without the credentials.
            response = await self._transport.send(method, target, body, headers, timeout_s, credentials)
            if response.status not in (307, 308):
                break
            try:
                onward = target.join(URL(response.headers.get("Location", ""), encoded=True))
            except ValueError:
                raise Unavailable(
                    f"the broker at {target.origin()} redirected to something that is not a URL"
                ) from None
            if onward.scheme not in ("https", target.scheme):
                raise Unavailable(f"the broker at {target.origin()} redirected away from TLS")
            target = onward
        if response.status < 300:
            return response.body
        try:
            reason = str(msgspec.json.decode(response.body)["reason"])
        except (msgspec.DecodeError, KeyError, TypeError):
            reason = f"the broker at {target.origin()} answered {response.status}"
        for kind in (Unavailable, NotFound):
            if response.status == kind.status:
                raise kind(reason)
        raise HttpRefused(response.status, reason)
