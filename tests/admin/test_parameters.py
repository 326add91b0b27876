"""What becomes of every query parameter and body field of the Pulsar routes that Turnout serves.

Each is honoured, or refused, or harmless for a stated reason. A route or a parameter that is added fails these tests
until it has a row here.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

import pytest

from tests.admin.pulsar_routes import PULSAR_ROUTES
from tests.support.refusals import refusal
from turnout.model.policy_table import POLICIES

SERVED = [route for route in PULSAR_ROUTES if route.is_served]
HONOURED = "honoured"


class Harmless(NamedTuple):
    reason: str


class Refused(NamedTuple):
    value: object
    """One that asks for what Turnout lacks."""
    cause: str = ""
    """Words of the refusal, if they are not the field's name."""


AS_ON_PULSAR = Harmless("Pulsar does not read it on this route either")
OF_OFFLOADER = Harmless("it tunes or finds Pulsar's offloader, and its tools always send some of these")

QUERY = [
    ("*", "authoritative", Harmless("it ends Pulsar's chain of redirects, and Turnout's lead straight to the owner")),
    ("* *backlogQuota", "backlogQuotaType", HONOURED),
    ("GET *", "applied", HONOURED),
    ("GET *", "isGlobal", HONOURED),
    ("* /persistent/*", "isGlobal", Refused(True, "no global topic policies")),
    ("DELETE *", "force", HONOURED),
    ("POST */partitions", "force", Harmless("it overlooks partitions beyond the count, which Turnout never creates")),
    ("POST */partitions", "updateLocalTopicOnly", HONOURED),
    ("PUT */partitions", "createLocalTopicOnly", HONOURED),
    ("GET */partitions", "checkAllowAutoCreation", HONOURED),
    ("GET *", "bundle includeSystemTopic mode", HONOURED),
    ("GET *persistent/*/*", "properties", Harmless("Pulsar only hands it to a plugin, and without one lists all")),
    ("GET *stats", "excludeConsumers excludePublishers getEarliestTimeInBacklog perPartition", HONOURED),
    ("GET *stats", "getPreciseBacklog subscriptionBacklogSize", Harmless("backlogs are always exact and shown")),
    ("GET */internalStats", "metadata", HONOURED),
    ("GET */examinemessage", "initialPosition messagePosition", HONOURED),
    ("DELETE */properties", "key", HONOURED),
    ("POST */messageTTL", "messageTTL", HONOURED),
    ("POST */subscriptionExpirationTime", "subscriptionExpirationTime", HONOURED),
    ("PUT */subscription/*", "replicated", HONOURED),
    ("POST /namespaces/*/replication", "compareTopicPartitions", HONOURED),
    ("PUT */split", "splitAlgorithmName unload", HONOURED),
    ("PUT */unload", "destinationBroker", HONOURED),
    ("GET /brokers/health", "brokerId", HONOURED),
    ("POST /bookies/*", "group", HONOURED),
    ("POST /clusters/*/migrate", "migrated", HONOURED),
    ("GET /lookup/*", "listenerName", HONOURED),
]
"""Patterns of calls, parameters, and what becomes of them. The first row that fits holds."""

FIELDS = [
    ("DELETE *", "*", AS_ON_PULSAR),
    ("* /tenants/*", "adminRoles allowedClusters", HONOURED),
    ("POST /bookies/*", "hostname rack", HONOURED),
    ("POST */failureDomains/*", "brokers", HONOURED),
    ("* /clusters/*", "serviceUrl serviceUrlTls brokerServiceUrl brokerServiceUrlTls peerClusterNames", HONOURED),
    ("* /clusters/*", "empty", Harmless("Java writes this of a method, and it holds nothing")),
    ("* /clusters/*", "authenticationPlugin authenticationParameters listenerName", HONOURED),
    ("* /clusters/*", "brokerClientTlsEnabled tlsAllowInsecureConnection brokerClient*FilePath", HONOURED),
    ("* /clusters/*", "brokerClientTlsEnabledWithKeyStore", Refused(True, "key store")),
    ("* /clusters/*", "brokerClientTls*Store*", Harmless("read only with brokerClientTlsEnabledWithKeyStore")),
    ("* /clusters/*", "brokerClientSslFactoryPlugin", Refused("com.example.Factory")),
    ("* /clusters/*", "brokerClientSslFactoryPluginParams", Harmless("read only by that plugin")),
    ("* /clusters/*", "proxyServiceUrl", Refused("pulsar+ssl://127.0.0.1:1")),
    ("* /clusters/*", "proxyProtocol", Harmless("read only with proxyServiceUrl")),
    ("* /schemas/*", "properties schema type", HONOURED),
    ("PUT */partitions", "partitions properties", HONOURED),
    ("PUT */partitions", "deleted", AS_ON_PULSAR),
    ("PUT */backlogSize", "ledgerId entryId", HONOURED),
    ("PUT */backlogSize", "partitionIndex batchIndex batchSize ackSet firstChunkMessageId tracingSpan", AS_ON_PULSAR),
    ("PUT */offload", "ledgerId", HONOURED),
    ("PUT */offload", "entryId", Harmless("whole ledgers are offloaded, as on Pulsar")),
    ("PUT */offload", "partitionIndex batchIndex batchSize ackSet firstChunkMessageId tracingSpan", AS_ON_PULSAR),
    ("POST */expireMessages", "partitionIndex batchIndex excluded", HONOURED),
    ("POST */resetcursor", "batchIndex excluded", HONOURED),
    ("PUT */subscription/*", "properties", HONOURED),
    ("* */subscription/*", "ledgerId entryId", HONOURED),
    ("* */subscription/*", "partitionIndex batchIndex excluded properties", AS_ON_PULSAR),
    ("POST */autoSubscriptionCreation", "allowAutoSubscriptionCreation", HONOURED),
    ("POST */autoTopicCreation", "allowAutoTopicCreation defaultNumPartitions topicType", HONOURED),
    ("POST */backlogQuota", "limit limitSize limitTime policy", HONOURED),
    ("POST */delayedDelivery", "active maxDeliveryDelayInMillis", HONOURED),
    ("POST */delayedDelivery", "tickTime", Harmless("it allows a message to be late, and each is sent when due")),
    ("POST *ispatchRate", "dispatchThrottlingRateIn* ratePeriodInSecond relativeToPublishRate", HONOURED),
    ("POST */publishRate", "publishThrottlingRateIn*", HONOURED),
    ("POST */subscribeRate", "subscribeThrottlingRatePerConsumer ratePeriodInSecond", HONOURED),
    ("POST */inactiveTopicPolicies", "deleteWhileInactive inactiveTopicDeleteMode maxInactiveDuration*", HONOURED),
    ("POST */retention", "retentionSizeInMB retentionTimeInMinutes", HONOURED),
    ("POST */persistence", "bookkeeperEnsemble bookkeeper*Quorum", HONOURED),
    ("POST */persistence", "managedLedgerMaxMarkDeleteRate", Harmless("Turnout paces the saving of acks by itself")),
    ("POST */persistence", "managedLedgerStorageClassName", Refused("other")),
    ("POST */offloadPolicies", "*ThresholdIn* *DeletionLagInMillis *Bucket fileSystemURI", HONOURED),
    ("POST */offloadPolicies", "*Credential* *Role *KeyFile", Refused("mine")),
    ("POST */offloadPolicies", "managedLedgerExtraConfigurations", Refused({"key": "mine"})),
    ("POST */offloadPolicies", "managedLedgerOffloadedReadPriority", Refused("bookkeeper-first")),
    ("POST */offloadPolicies", "managedLedgerOffloadDriver", Harmless("the archive's URL says what kind it is")),
    ("POST */offloadPolicies", "s3Driver gcsDriver fileSystemDriver", AS_ON_PULSAR),
    ("POST */offloadPolicies", "*Region *Endpoint", Harmless("Java insists on one, and the environment decides")),
    ("POST */offloadPolicies", "*SizeInBytes *Threads *Rounds *SessionName *Directory *ProfilePath", OF_OFFLOADER),
    ("PUT /namespaces/*/*", " ".join(policy.key for policy in POLICIES), HONOURED),
    ("PUT /namespaces/*/*", "bundles properties replication_clusters allowed_clusters clusterDispatchRate", HONOURED),
    ("PUT /namespaces/*/*", "auth_policies subscription_auth_mode", HONOURED),
    ("PUT /namespaces/*/*", "latency_stats_sample_rate", Harmless("Pulsar stores it too, and never reads it")),
    ("PUT /namespaces/*/*", "offload_threshold* offload_deletion_lag_ms offload_policies", HONOURED),
    ("PUT /namespaces/*/*", "deleted migrated dispatcherPauseOnAckStatePersistentEnabled", Refused(True)),
    ("PUT /namespaces/*/*", "entryFilters", Refused({"entryFilterNames": "jms"})),
    ("PUT /namespaces/*/*", "resource_group_name", Refused("gold")),
    ("PUT /namespaces/*/*", "allowed_topic_property_keys_for_metrics", Refused(["team"])),
]
"""The same for the fields of bodies. A body that is one value, a list or a map has none, and is honoured."""


def row_for(table, route, name):
    def fits(row):
        return fnmatchcase(route.call, row[0]) and any(fnmatchcase(name, each) for each in row[1].split())

    return next(filter(fits, table), None)


def uses(table):
    """Each route and name, with its row."""
    return [
        (route, name, row_for(table, route, name))
        for route in SERVED
        for name in (route.query if table is QUERY else route.fields)
    ]


@pytest.mark.parametrize("table", [QUERY, FIELDS], ids=["query", "body"])
def test_each_has_a_row_and_each_row_is_needed(table):
    found = uses(table)
    assert [(route.call, name) for route, name, row in found if row is None] == []
    assert [row for row in table if not any(row is used for *_, used in found)] == []


def test_what_is_said_to_be_refused_is_refused_with_its_cause(cluster):
    cluster.admin.put("/persistent/public/default/walked")
    cluster.admin.put("/clusters/walked")
    refused = [(*use, table) for table in (QUERY, FIELDS) for use in uses(table) if isinstance(use[2][2], Refused)]
    assert refused
    for route, name, (*_, verdict), table in refused:
        is_new = route.method == "PUT" and "{topic}" not in route.path
        names = {"tenant": "public", "namespace": "new" if is_new else "default", "topic": "walked"}
        path = route.path.removeprefix("/admin/v2").format(**names, cluster="new" if is_new else "walked")
        query, body = ({name: verdict.value}, None) if table is QUERY else ({}, {name: verdict.value})
        status, reason = refusal(cluster.admin.request, route.method, path, body, **query)
        assert status in (400, 412), (route.call, name)
        assert (verdict.cause or name) in reason, (route.call, name)
