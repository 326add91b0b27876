"""Where a cluster is, and its admin API."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Final
from urllib.parse import quote

from turnout.client.admin import AdminClient, AdminError
from turnout.client.credentials import NO_CREDENTIALS, Credentials
from turnout.errors import PreconditionFailed
from turnout.net.urls import first_to_answer, split_hosts, uses_tls
from turnout.protocol.names import TopicName
from turnout.runtime.retry import Retry

DEFAULT_TIMEOUT_S: Final = 120.0
_TRANSIENT: Final = (None, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Endpoint:
    """Either URL may list several hosts, as in `http://a:8080,b:8080`."""

    admin_url: str
    service_url: str | None = None
    """None to ask the admin API."""
    credentials: Credentials = NO_CREDENTIALS
    timeout_s: float = DEFAULT_TIMEOUT_S

    def __post_init__(self) -> None:
        if not self.credentials.carried:  # An endpoint is sent to executors, which may lack the files.
            object.__setattr__(self, "credentials", self.credentials.portable())

    def check(self) -> None:
        """Fails at once, where every other call would wait for the cluster to come back."""

        def check(client: AdminClient) -> None:
            try:
                if isinstance(client.get("/clusters"), list):
                    return
            except AdminError as error:
                if error.http_status in (None, 401):
                    raise
                if error.http_status != 404:
                    return  # It is there. A role need not be allowed to list clusters.
            raise AdminError(f"{client.admin_url} is not the admin API of a Pulsar cluster")

        clients = [AdminClient(url, credentials=self.credentials, timeout_s=10) for url in split_hosts(self.admin_url)]
        first_to_answer(clients, check, AdminError)

    def elsewhere(self, site: Mapping[str, Any]) -> "Endpoint":
        """The cluster that this one names as the other end of a migration, reached in the same way."""
        is_tls = uses_tls(self.service_url or "")
        service_url = self.service_url and site.get("serviceUrlTls" if is_tls else "serviceUrl")
        if (is_tls and not service_url) or (uses_tls(self.admin_url) and "http:" in site["adminUrl"]):
            raise PreconditionFailed(f"cannot follow a migration to {site['adminUrl']}: it would mean leaving TLS")
        return replace(self, admin_url=site["adminUrl"], service_url=service_url)

    def retry(self) -> Retry:
        """For one piece of work on this cluster."""
        return Retry(0.01, 1, self.timeout_s)

    def get(self, path: str, /, **query: Any) -> Any:
        return self.request("GET", path, **query)

    def find(self, path: str, /, **query: object) -> Any:
        """None for what does not exist."""
        return self.request("GET", path, unless=404, **query)

    def request(self, method: str, path: str, /, body: object = None, *, unless: int = 0, **query: object) -> Any:
        """Repeats the call as needed, so it must be safe to repeat. The status `unless` answers None."""
        retry, urls = self.retry(), cycle(split_hosts(self.admin_url))
        while True:
            client = AdminClient(next(urls), credentials=self.credentials, timeout_s=self.timeout_s)
            try:
                return client.request(method, path, body, **query)
            except AdminError as error:
                if error.http_status == unless:
                    return None
                if error.http_status not in _TRANSIENT:
                    reason = f"{client.admin_url} refuses {method} {path}: {error}"
                    raise AdminError(reason, error.http_status, error.details) from None
                retry.block_after(error, f"{method} {path} at {self.admin_url}")


def topic_path(topic: TopicName, *segments: str) -> str:
    return "/".join([f"/persistent/{topic.namespace}", *(quote(each, safe="") for each in (topic.local, *segments))])
