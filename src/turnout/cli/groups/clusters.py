"""`clusters`."""

from typing import Final

import click

from turnout.cli import values
from turnout.cli.verbs import Args, Verb, argument, option

_CLUSTER: Final = argument("cluster", values.name("cluster"))
_URLS: Final = (
    option("--url serviceUrl", values.TEXT, "http://host:port"),
    option("--url-secure serviceUrlTls", values.TEXT, "https://host:port"),
    option("--broker-url brokerServiceUrl", values.TEXT, "pulsar://host:port"),
    option("--broker-url-secure brokerServiceUrlTls", values.TEXT, "pulsar+ssl://host:port"),
)


def _urls(args: Args) -> dict[str, str]:
    urls = {key: url for key, url in vars(args).items() if key != "cluster" and url is not None}
    if not urls:
        raise click.UsageError("give --url, --broker-url or their secure twins")
    return urls


VERBS: Final = (
    Verb("list", "List the clusters.", "GET /clusters"),
    Verb("get", "Show a cluster's URLs.", "GET /clusters/{cluster}", [_CLUSTER]),
    Verb("create", "Add a cluster.", "PUT /clusters/{cluster}", [_CLUSTER, *_URLS], body=_urls),
    Verb("update", "Replace all of a cluster's URLs.", "POST /clusters/{cluster}", [_CLUSTER, *_URLS], body=_urls),
    Verb("delete", "Remove a cluster that no namespace uses.", "DELETE /clusters/{cluster}", [_CLUSTER]),
)
