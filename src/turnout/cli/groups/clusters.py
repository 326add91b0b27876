"""`turnout admin clusters`: the records of clusters, and their failure domains."""

from typing import Final

import click

from turnout.cli import flag_types
from turnout.cli.verb_flags import CLUSTER, option, required, switch
from turnout.cli.verbs import Args, Verb

_URLS: Final = (
    option("--url serviceUrl", flag_types.TEXT, "http://host:port", "http://eu:8080"),
    option("--url-secure serviceUrlTls", flag_types.TEXT, "https://host:port"),
    option("--broker-url brokerServiceUrl", flag_types.TEXT, "pulsar://host:port", "pulsar://eu:6650"),
    option("--broker-url-secure brokerServiceUrlTls", flag_types.TEXT, "pulsar+ssl://host:port"),
)


def _parameters(text: str) -> str:
    if not text.startswith(("file:", "tlsCertFile:", "tlsKeyFile:")):
        raise ValueError("give file:PATH, because others can see a command line")
    return text


_LOGIN: Final = (
    option(
        "--auth-plugin authenticationPlugin",
        flag_types.TEXT,
        "The plugin with which brokers log in to that cluster. By default they use their own settings.",
    ),
    option(
        "--auth-parameters authenticationParameters",
        flag_types.ValueType("file:PATH", _parameters),
        "The plugin's parameters. This and the other paths are on the brokers' machines.",
    ),
    switch("--tls-enable brokerClientTlsEnabled", "Have brokers use its secure URLs."),
    switch("--tls-allow-insecure tlsAllowInsecureConnection", "Have them accept any certificate."),
    option(
        "--tls-trust-certs-filepath brokerClientTrustCertsFilePath",
        flag_types.TEXT,
        "The certificate authorities to trust.",
    ),
    option(
        "--tls-certificate-filepath brokerClientCertificateFilePath",
        flag_types.TEXT,
        "The client certificate that brokers show there.",
    ),
    option("--tls-key-filepath brokerClientKeyFilePath", flag_types.TEXT, "That certificate's key."),
    option("--listener-name listenerName", flag_types.TEXT, "The advertised listener that brokers ask for there."),
)
_DETAILS: Final = (CLUSTER, *_URLS, *_LOGIN)
_DOMAIN_PATH: Final = "/clusters/{cluster}/failureDomains/{domain}"
_DOMAIN: Final = required("--domain-name domain", flag_types.name("failure domain"), "The domain.", "rack-1")
_BROKERS: Final = option("--broker-list brokers", flag_types.NAMES, "As host:webPort.", "broker-1:8080,broker-2:8080")


def _record(args: Args) -> dict[str, object]:
    given = {key: value for key, value in vars(args).items() if key != "cluster" and value not in (None, False)}
    if not any(url.name in given for url in _URLS):
        raise click.UsageError("give --url, --broker-url, --url-secure or --broker-url-secure")
    return given


VERBS: Final = (
    Verb("list", "List the clusters.", "GET /clusters"),
    Verb("get", "Show a cluster's URLs.", "GET /clusters/{cluster}", [CLUSTER]),
    Verb("create", "Add a cluster.", "PUT /clusters/{cluster}", _DETAILS, body=_record),
    Verb("update", "Replace a cluster's URLs and login.", "POST /clusters/{cluster}", _DETAILS, body=_record),
    Verb("delete", "Remove a cluster that no namespace uses.", "DELETE /clusters/{cluster}", [CLUSTER]),
    Verb(
        "list-failure-domains", "Show a cluster's failure domains.", "GET /clusters/{cluster}/failureDomains", [CLUSTER]
    ),
    Verb("get-failure-domain", "Show a failure domain's brokers.", f"GET {_DOMAIN_PATH}", [CLUSTER, _DOMAIN]),
    *(
        Verb(
            name,
            about,
            f"POST {_DOMAIN_PATH}",
            [CLUSTER, _DOMAIN, _BROKERS],
            body=lambda a: {"brokers": a.brokers or []},
        )
        for name, about in (
            ("create-failure-domain", "Name a set of brokers that may fail together."),
            ("update-failure-domain", "Replace a failure domain's brokers."),
        )
    ),
    Verb("delete-failure-domain", "Remove a failure domain.", f"DELETE {_DOMAIN_PATH}", [CLUSTER, _DOMAIN]),
)
