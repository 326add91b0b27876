"""The verbs of geo-replication, which belong to several groups, and `namespaces join`."""

from dataclasses import dataclass
from typing import Any, Final, Self

import click

from turnout.cli import credentials, flag_types
from turnout.cli.groups.policies import is_on
from turnout.cli.verb_flags import APPLIED, CLUSTER, ON_OFF, option, required
from turnout.cli.verbs import AdminSession, Args, Verb, on_namespace, on_subscription, on_topic
from turnout.client.admin import AdminClient, AdminError
from turnout.errors import BadRequest, Conflict
from turnout.model.effective_clusters import ALLOWED, REPLICATION
from turnout.protocol.names import NamespaceName, check_name

_URLS: Final = ("serviceUrl", "brokerServiceUrl")
"""Each has a TLS twin."""
_CLUSTERS: Final = required("-c --clusters body", flag_types.NAMES, "Their names.", "us,eu")


@dataclass(frozen=True)
class _Region:
    """One of the two clusters that `namespaces join` links.

    Each step adds only what is missing, so a join that stopped half-way is finished by running it again.
    """

    admin: AdminClient
    name: str
    urls: dict[str, str]

    @classmethod
    def of(cls, admin: AdminClient) -> Self:
        name = check_name("cluster", admin.get("/brokers/configuration/runtime")["clusterName"])
        record = admin.get(f"/clusters/{name}")
        if not all(record.get(key) or record.get(f"{key}Tls") for key in _URLS):
            raise Conflict(f"cluster {name!r} does not know its own URLs. Set them with `clusters update`")
        return cls(admin, name, {key: url for key, url in record.items() if url and key.removesuffix("Tls") in _URLS})

    def find(self, path: str) -> Any:
        try:
            return self.admin.get(path)
        except AdminError as error:
            if error.http_status != 404:
                raise
            return None

    def prepare(self, other: "_Region", namespace: NamespaceName) -> list[str]:
        """Afterwards this cluster takes what the other sends. Returns what it changed."""
        changes, both = [], {self.name, other.name}
        if self.find(f"/clusters/{other.name}") is None:
            self.admin.put(f"/clusters/{other.name}", other.urls)
            changes.append(f"added cluster {other.name}")
        if (tenant := self.find(path := f"/tenants/{namespace.tenant}")) is None:
            self.admin.put(path, {"adminRoles": [], "allowedClusters": sorted(both)})
            changes.append(f"created tenant {namespace.tenant}")
        elif not both <= set(tenant["allowedClusters"]):
            self.admin.post(path, tenant | {"allowedClusters": sorted({*tenant["allowedClusters"], *both})})
            changes.append(f"allowed tenant {namespace.tenant} on both clusters")
        if (policies := self.find(path := f"/namespaces/{namespace}")) is None:
            self.admin.put(path, {REPLICATION: [self.name]})
            changes.append(f"created namespace {namespace}")
        elif policies.get(ALLOWED) and not both <= set(policies[ALLOWED]):
            self.admin.post(f"{path}/allowedClusters", sorted({*policies[ALLOWED], *both}))
            changes.append(f"allowed namespace {namespace} on both clusters")
        return changes

    def replicate(self, other: "_Region", namespace: NamespaceName) -> list[str]:
        before = set(self.admin.get(path := f"/namespaces/{namespace}/replication"))
        if (after := before | {self.name, other.name}) == before:
            return []
        self.admin.post(path, sorted(after))
        return [f"set the clusters of {namespace} to {','.join(sorted(after))}"]


def _join(_: Verb, session: AdminSession, args: Args) -> None:
    try:
        target = AdminClient(args.to, credentials=credentials.taken_from(vars(args), "target"))
    except BadRequest as error:
        raise click.UsageError(str(error)) from None
    here, there = _Region.of(session.admin), _Region.of(target)
    if here.name == there.name:
        raise Conflict(f"both ends are named {here.name!r}. Give each cluster its own clusterName")
    changes: dict[str, list[str]] = {here.name: [], there.name: []}
    for step in (_Region.prepare, _Region.replicate):
        for end, other in ((here, there), (there, here)):
            changes[end.name] += step(end, other, args.namespace)
    lines = [f"{name}: {change}" for name, made in changes.items() for change in made]
    lines.append(f"{args.namespace} is replicated both ways between {here.name} and {there.name}")
    session.show(changes, lambda _: lines)


CLUSTER_VERBS: Final = (
    Verb("get-peer-clusters", "List a cluster's peers.", "GET /clusters/{cluster}/peers", [CLUSTER]),
    Verb(
        "update-peer-clusters",
        "Set the clusters to which it sends clients of a namespace that it does not serve.",
        "POST /clusters/{cluster}/peers",
        [CLUSTER, option("--peer-clusters clusters", flag_types.NAMES, "Their names; leave out for none.", "eu-west")],
        body=lambda a: a.clusters or [],
    ),
)

NAMESPACE_VERBS: Final = (
    on_namespace("get-clusters", "List the clusters that it replicates to.", "GET /replication"),
    on_namespace("set-clusters", "Set the clusters that it replicates to.", "POST /replication", [_CLUSTERS]),
    on_namespace("get-allowed-clusters", "List the clusters that may serve it.", "GET /allowedClusters"),
    on_namespace("set-allowed-clusters", "Set the clusters that may serve it.", "POST /allowedClusters", [_CLUSTERS]),
    on_namespace("remove-allowed-clusters", "Let only its replication clusters serve it.", "DELETE /allowedClusters"),
    on_namespace(
        "join",
        "Replicate a namespace both ways with another cluster, creating on each side what is missing.",
        "POST /replication",
        [
            required("--to", flag_types.TEXT, "The other cluster's admin URL.", "http://eu:8080"),
            *credentials.flags("target"),
        ],
        run=_join,
    ),
)

TOPIC_POLICY_VERBS: Final = (
    on_topic(
        "get-replication-clusters", "List the clusters that a topic replicates to.", "GET /replication", [APPLIED]
    ),
    on_topic(
        "set-replication-clusters", "Set the clusters that a topic replicates to.", "POST /replication", [_CLUSTERS]
    ),
    on_topic(
        "remove-replication-clusters", "Let a topic replicate to its namespace's clusters again.", "DELETE /replication"
    ),
)

TOPIC_VERBS: Final = (
    *TOPIC_POLICY_VERBS,
    on_subscription(
        "get-replicated-subscription-status",
        "Show whether a subscription is replicated.",
        "GET /replicatedSubscriptionStatus",
    ),
    on_subscription(
        "set-replicated-subscription-status",
        "Set whether a subscription's position is replicated to other clusters.",
        "POST /replicatedSubscriptionStatus",
        [*ON_OFF],
        body=is_on,
    ),
)
