"""Keeps a web page in the operator's browser from using the admin API.

A page can send requests to any address that the browser can reach. The browser marks those that cross sites. With
DNS rebinding a page avoids that mark, by pointing its own host name at the broker, but then that name is in `Host`.
"""

import ipaddress
from collections.abc import Iterable, Mapping
from typing import Final

from turnout.errors import Forbidden

_BROWSER_HEADERS: Final = ("Origin", "Sec-Fetch-Site", "Accept-Language")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class CrossSiteFilter:
    """Refuses a request that another site's page has sent, or whose host name may come from DNS rebinding."""

    def __init__(self, own_names: Iterable[str], *, on_loopback: bool) -> None:
        self._own_names = {name.lower().rstrip(".") for name in own_names}
        self._on_loopback = on_loopback

    def check(self, headers: Mapping[str, str], *, is_public: bool, is_proven: bool) -> None:
        """`is_public`: a link may lead here. `is_proven`: TLS or a credential shows that the caller means this host."""
        authority, site = headers.get("Host", ""), headers.get("Sec-Fetch-Site")
        if "Origin" in headers and headers["Origin"].partition("://")[2].lower() != authority.lower():
            raise Forbidden("requests from other sites' pages are refused")
        is_browser = headers.get("User-Agent", "").startswith("Mozilla/") or any(
            map(headers.__contains__, _BROWSER_HEADERS)
        )
        if is_browser and not is_public:  # Go's client names a referrer too, when a broker redirects it.
            referrer = headers.get("Referer", "").partition("://")[2].partition("/")[0]
            if site not in (None, "none", "same-origin") or referrer.lower() not in ("", authority.lower()):
                raise Forbidden("requests from other sites' pages are refused")
        if is_proven or self._is_own(host := _host(authority)):
            return
        # Programs on other machines call a broker by names that it cannot know, such as a load balancer's.
        if self._on_loopback or is_browser:
            raise Forbidden(
                f"this broker is not known as {host[:100]!r}. If it should be, add it to webServiceAllowedHosts"
            )

    def _is_own(self, host: str) -> bool:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return not host or is_loopback(host) or not self._own_names.isdisjoint((host, "*"))
        return True


def _host(authority: str) -> str:
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0].lower().rstrip(".")
