"""Outbound HTTP, on aiohttp: calls from one broker to another, and the single requests of `AdminClient`."""

import asyncio
import io
import ipaddress
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, Final, NamedTuple, Protocol
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from turnout.client.credentials import Credentials, tls_failure
from turnout.errors import NotFound, TurnoutError, Unavailable

_CONNECT_S: Final = 5.0
_MAX_REDIRECTS: Final = 10
_MAX_HEADER_BYTES: Final = 2**16
"""For one line. A peeked message's properties come in one, and aiohttp's own limit is 8 KiB."""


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
            return await _fetch(self._session, method, url, credentials, data=body, headers=headers, timeout=timeout)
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
        self._credentials = credentials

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
        target = URL(url, encoded=True)
        for _ in range(_MAX_REDIRECTS):  # aiohttp would follow them without the credentials.
            response = await self._transport.send(method, target, body, headers, timeout_s, credentials)
            if response.status not in (307, 308):
                break
            try:
                onward = target.join(URL(response.headers.get("Location", ""), encoded=True))
            except ValueError:
                raise Unavailable(f"the broker at {target.origin()} redirected to something that is no URL") from None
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


class NoAnswer(Exception):
    """`send_blocking` got no whole answer."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__()
        self.cause = cause
        """The error of the socket or of TLS, without aiohttp's wrapping. For anything else, a `ConnectionError`."""


def send_blocking(
    method: str, url: str, body: bytes | None, headers: Mapping[str, str], timeout_s: float, credentials: Credentials
) -> HttpAnswer:
    """Sends one request, exactly once. `timeout_s` bounds the wait for the headers, and then for each part of the body.

    Each call has its own thread, event loop and connection. So it works from any thread, beside a running event loop,
    and after a fork, and Ctrl-C ends the wait.
    """
    outcome: Future[HttpAnswer] = Future()

    async def only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        try:
            async with asyncio.timeout(timeout_s):
                return await send(request)
        except aiohttp.ClientError as error:  # aiohttp would repeat a PUT or a DELETE that may have been carried out.
            raise NoAnswer(_cause_of(error)) from None

    async def exchange() -> HttpAnswer:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            headers={"Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(sock_read=timeout_s),
            middlewares=[only_once],
            max_field_size=_MAX_HEADER_BYTES,
        ) as session:
            target, data = URL(url, encoded=True), io.BytesIO(body) if body else None
            return await _fetch(session, method, target, credentials, data=data, headers=headers, proxy=_proxy(target))

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(exchange()))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            outcome.set_exception(NoAnswer(_cause_of(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="turnout-http", daemon=True).start()
    return outcome.result()


async def _fetch(
    session: aiohttp.ClientSession, method: str, url: URL, credentials: Credentials, **options: Any
) -> HttpAnswer:
    tls = credentials.context() if url.scheme == "https" else True
    async with session.request(method, url, ssl=tls, allow_redirects=False, **options) as response:
        body = io.BytesIO()  # `read` would hold a large entry twice, as its parts and as their join.
        async for part in response.content.iter_any():
            body.write(part)
        return HttpAnswer(response.status, response.headers, body.getvalue())


def _proxy(url: URL) -> str | None:
    """Heeds `http_proxy`, `https_proxy` and `no_proxy`. aiohttp's `trust_env` would also log in from `~/.netrc`."""
    host = (url.raw_host or "").lower()
    try:
        is_local = (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    except ValueError:
        is_local = host == "localhost" or host.endswith(".localhost")
    if is_local or not (proxy := getproxies().get(url.scheme)) or proxy_bypass(url.raw_authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _cause_of(error: BaseException) -> BaseException:
    """aiohttp's own texts are left out, because they may hold a proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return OSError(f"Tunnel connection failed: {error.status} {error.message}")
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionResetError):
        return error.os_error if error.errno else OSError("TLS failed: unexpected eof while reading")
    while isinstance(error, aiohttp.ClientError) and not isinstance(error, TimeoutError):
        error = error.__cause__ or ConnectionError()
    return error if isinstance(error, OSError | UnicodeError) else ConnectionError()
