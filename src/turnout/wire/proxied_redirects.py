"""What a client behind Pulsar's proxy is told when its topic moves.

The proxy passes a Close on unchanged. The client then asks the same proxy to connect it to the broker that was named.
"""

from dataclasses import replace

from turnout.topics.client import Redirect


def through_proxy(to: Redirect, *, proxy_uses_tls: bool) -> Redirect:
    if to.is_cross_cluster:
        # This cluster's proxy may be unable to reach the other's brokers, or to log in there. So none is named, and
        # the client looks the topic up at the other cluster's service URL.
        return replace(to, url="", url_tls=None)
    # The client picks a URL by its own use of TLS, but the proxy is the one that connects to it.
    url = to.url_tls if proxy_uses_tls else to.url
    return Redirect(url or "", url or None)
