"""`turnout broker --check`, and the refusals at the start, on stores that are made to look like Pulsar's."""

import asyncio
import random
import struct
import zlib
from pathlib import Path

import pytest

from tests.support.jvm.zookeeper import ZooKeeper
from tests.support.switching import internals, on_storage, produce, read_all
from tests.takeover.checking import run_broker, tree
from turnout.cli.broker_dry_run import print_check
from turnout.cluster import paths
from turnout.cluster.metadata_stores import StoreRecord
from turnout.config.settings import Settings
from turnout.errors import BadSettings
from turnout.metadata.backends import open_metadata
from turnout.metadata.store import ABSENT
from turnout.model import json_records
from turnout.net.urls import local_url
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored
from turnout.takeover.policy_events import translate
from turnout.testing import standalone, wait_until

LOGS = "/managed-ledgers/public/default/persistent"


class LikePulsars:
    """What Turnout wrote, less its own records, and with the traces of a Pulsar broker."""

    def __init__(self, zookeeper, settings):
        self.settings = settings | {"clusterName": "standalone"}
        self.root = settings["metadataStoreUrl"].partition(zookeeper.address)[2]
        self._zookeeper = zookeeper
        with standalone(settings=settings) as cluster:
            self.sent = produce(cluster, "orders", [b"one", b"two"])
            self.ledger_id = internals(cluster, "orders")["ledgers"][0]["ledgerId"]
        with zookeeper.client() as client:
            for path in ("/turnout", "/admin/bookie-clusters"):
                client.delete(self.root + path, recursive=True)
        self.put("/counters/producer-name/-0000000000")

    def put(self, path, value=b""):
        with self._zookeeper.client() as client:
            client.ensure_path(self.root + path)
            client.set(self.root + path, value)

    def get(self, path):
        with self._zookeeper.client() as client:
            return client.get(self.root + path)[0]

    def tree(self):
        return tree(self._zookeeper, self.settings["metadataStoreUrl"])


@pytest.fixture
def site(zookeeper, bookkeeper_settings):
    return LikePulsars(zookeeper, bookkeeper_settings)


@pytest.mark.jvm
def test_a_start_that_would_do_harm_is_refused_and_writes_nothing(site, bookies, tmp_path):
    def refusal(**changes):
        before = site.tree()
        status, said = run_broker(tmp_path, site.settings | changes)
        assert (status, site.tree()) == (1, before)
        return said

    assert "clusterName is 'west', but the store knows only standalone" in refusal(clusterName="west")
    strangers = stored.LedgerList.FromString(site.get(f"{LOGS}/orders"))
    site.put(f"{LOGS}/orders")
    site.put(f"{LOGS}/invoices", strangers.SerializeToString())  # Its ids are there, and are another topic's.
    assert "Set bookkeeperMetadataServiceUri to the bookies that Pulsar used" in refusal()
    assert on_storage(bookies.uri, lambda storage: storage.describe(site.ledger_id)).entries == 2
    site.put("/loadbalance/brokers/pulsar-1:8080")
    assert "Apache Pulsar is live on this metadata store, as pulsar-1:8080" in refusal()


@pytest.mark.jvm
def test_the_check_and_the_first_start_name_what_cannot_be_served_and_the_rest_is_served(site, tmp_path):
    plain = site.get(f"{LOGS}/orders")
    heading = stored.Packing(codec=2, plain_bytes=len(plain)).SerializeToString()
    site.put(f"{LOGS}/orders", struct.pack(">Hi", 0x4778, len(heading)) + heading + zlib.compress(plain))
    assert run_broker(tmp_path, site.settings, "--check")[0] == 0
    cold = stored.LedgerList(ledgers=[{"id": 2**61, "offload": {"left_bookies": True}}, {"id": 2**61 + 1}])
    site.put(f"{LOGS}/cold", cold.SerializeToString())
    site.put("/admin/policies/public/idle", b"{}")
    site.put("/managed-ledgers/public/idle/persistent/__change_events")
    site.put(f"{LOGS}/torn", b"\xff")
    site.put("/managed-ledgers/public/odd/persistent/a%2Fb")
    site.put("/managed-ledgers/public/east/old/persistent/topic")
    site.put(
        "/admin/local-policies/public/default", b'{"bookieAffinityGroup": {"bookkeeperAffinityGroupPrimary": "a"}}'
    )
    before = site.tree()

    status, report = run_broker(tmp_path, site.settings, "--check")

    assert (status, site.tree()) == (1, before)
    logged = [
        f"cold: offloaded ledgers cannot be read, and subscriptions wait at them: {2**61}\n",
        "torn is damaged",
        "a%2Fb: cannot be served: invalid topic name",
        "public/east/old: cannot be served: its namespace has the old form",
        "public/default: these policies are not enforced: bookieAffinityGroup\n",
    ]
    missing = f"cold: ledgers are missing from storage, or are another topic's: default:{2**61 + 1} (data)\n"
    assert [text for text in (*logged, missing, "  1  subscription\n") if text not in report] == []
    with standalone(brokers=2, settings=site.settings) as cluster:
        assert read_all(cluster, "orders") == site.sent
        log = "".join(broker.log() for broker in cluster.brokers)
        assert [text for text in logged if log.count(text) != 1] == []
        assert cluster.admin.get("/persistent/public/idle") == []
        cluster.admin.delete("/namespaces/public/idle")
        site.put("/loadbalance/brokers/pulsar-1:8080")
        wait_until(lambda: "Apache Pulsar has started on this cluster's metadata store" in cluster.brokers[0].log())


@pytest.mark.slow
def test_the_check_creates_no_store_and_finds_a_running_standalone_sound(tmp_path):
    absent = {"clusterName": "new", "metadataStoreUrl": local_url(tmp_path / "data" / "metadata.db", "sqlite")}
    absent["bookkeeperMetadataServiceUri"] = local_url(tmp_path / "data" / "ledgers", "file")
    status, report = run_broker(tmp_path, absent, "--check")
    assert (status, "would create it" in report, (tmp_path / "data").exists()) == (0, True, False)
    with standalone() as cluster:
        produce(cluster, "orders", [b"one"])
        status, report = run_broker(tmp_path, cluster.settings, "--check")
        assert (status, "  1  topic\n" in report) == (0, True)
        assert (
            "belongs to cluster 'standalone'"
            in run_broker(tmp_path, cluster.settings | {"clusterName": "x"}, "--check")[1]
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"clusterName": "east coast"}, "clusterName: invalid cluster name 'east coast'"),
        ({"takeover.join": True}, "takeover.join needs Apache Pulsar's ZooKeeper"),
        ({"bookkeeperMetadataServiceUri": ""}, "bookkeeperMetadataServiceUri is not set"),
        ({"authenticationEnabled": True, "authenticationProviders": "token", "tokenSecretKey": "file:///no"}, "/no"),
        *(
            pytest.param(*case, marks=pytest.mark.soak)
            for case in [
                ({"bookkeeperMetadataServiceUri": "s3://bucket"}, "cannot use a URL that starts with 's3'"),
                ({"bookkeeperMetadataServiceUri": f"file://{__file__}/ledgers"}, __file__),
                ({"bookkeeperMetadataServiceUri": f"file://{Path(__file__).parent}"}, str(Path(__file__).parent)),
                ({"metadataStoreUrl": f"sqlite://{__file__}/metadata.db"}, __file__),
                ({"configurationMetadataStoreUrl": "etcd:http://127.0.0.1"}, "starts with 'etcd'"),
                ({"bookieClusterSwitch.currentClusterName": "status"}, "'status'"),
                ({"bindAddress": "é" * 70}, "cannot listen on 'ééé"),
                ({"webServicePortTls": 0, "tlsCertificateFilePath": "/no", "tlsKeyFilePath": "/no"}, "cannot read /no"),
                ({"brokerClientAuthenticationPlugin": "org.example.Login"}, "is not supported"),
            ]
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_the_check_refuses_what_a_start_refuses(tmp_path, changes, cause):
    settings = {
        "clusterName": "new",
        "metadataStoreUrl": local_url(tmp_path / "data" / "metadata.db", "sqlite"),
        "bookkeeperMetadataServiceUri": local_url(tmp_path / "data" / "ledgers", "file"),
    } | changes
    status, said = run_broker(tmp_path, settings, "--check")
    assert (status, cause in said, (tmp_path / "data").exists()) == (1, True, False), said
    status, said = run_broker(tmp_path, settings)
    assert (status, cause in said) == (1, True), said


@pytest.mark.parametrize("database", ["ledgers", "ledgers/metadata.db"])
def test_the_check_refuses_a_new_database_where_the_ledgers_would_go(tmp_path, database):
    urls = local_url(tmp_path / database, "sqlite"), local_url(tmp_path / "ledgers", "file")
    with pytest.raises(BadSettings, match="a folder of their own"):
        print_check(Settings(cluster_name="new", metadata_url=urls[0], storage_uri=urls[1]))


def test_the_check_refuses_another_clusters_store_beside_a_new_configuration_store(tmp_path):
    async def claim():
        store = await open_metadata(url, 30)
        await store.put(paths.STORE, json_records.encode(StoreRecord("blue", "secret")), ABSENT)
        await store.close()

    url, new = (local_url(tmp_path / name, "sqlite") for name in ("metadata.db", "configuration.db"))
    asyncio.run(claim())
    with pytest.raises(BadSettings, match="belongs to cluster 'blue'"):
        print_check(Settings(cluster_name="green", metadata_url=url, configuration_url=new))


@pytest.mark.jvm
@pytest.mark.soak
def test_a_limit_on_requests_that_zookeeper_does_not_have_is_refused(site, tmp_path):
    before = site.tree()
    for flags in (["--check"], []):
        status, said = run_broker(tmp_path, site.settings | {"metadataStoreMaxRequestBytes": 10 * 2**20}, *flags)
        assert (status, site.tree()) == (1, before)
        assert "hangs up on a request of that size. Set it to the servers' jute.maxbuffer" in said


@pytest.mark.jvm
@pytest.mark.soak
def test_a_record_above_the_limit_stops_a_takeover_until_the_limit_is_raised(bookkeeper_settings, tmp_path):
    with ZooKeeper(tmp_path / "zookeeper", max_request_bytes=10 * 2**20) as roomy:
        site = LikePulsars(roomy, bookkeeper_settings | {"metadataStoreUrl": roomy.fresh_url()})
        content = stored.LedgerList.FromString(site.get(f"{LOGS}/orders"))
        content.properties.add(key="notes", value=random.Random(0).randbytes(2**21).hex())
        site.put(f"{LOGS}/orders", content.SerializeToString())
        before = site.tree()
        for flags in (["--check"], []):
            status, said = run_broker(tmp_path, site.settings, *flags)
            assert (status, site.tree()) == (1, before)
            assert "orders has 2" in said
            assert "Set that to the ZooKeeper servers' jute.maxbuffer" in said
        raised = site.settings | {"metadataStoreMaxRequestBytes": 10 * 2**20}
        assert run_broker(tmp_path, raised, "--check")[0] == 0
        with standalone(settings=raised) as cluster:
            assert read_all(cluster, "orders") == site.sent


def test_a_topics_policies_take_their_namespaces_names_and_none_is_dropped_in_silence():
    given = {"messageTTLInSeconds": 0, "deduplicationEnabled": False, "isGlobal": True, "backLogQuotaMap": {}}
    found = translate(given | {"shadowTopics": ["copy"], "retentionPolicies": "garbled", "persistence": None})
    assert found.policies == {"message_ttl_in_seconds": 0, "deduplicationEnabled": False}
    assert found.unenforced == ["shadowTopics", "retentionPolicies"]


async def test_what_pulsar_keeps_for_itself_is_not_counted(capsys):
    with standalone() as cluster:
        cluster.admin.put("/tenants/pulsar", {"allowedClusters": [cluster.name]})
        cluster.admin.put("/namespaces/pulsar/system")
        for topic in ("pulsar/system/resource-usage", "public/default/orders"):
            cluster.admin.put(f"/persistent/{topic}/partitions", 1)
            cluster.admin.put(f"/persistent/{topic}/subscription/sub")
        store = await open_metadata(cluster.settings["metadataStoreUrl"], 30)
        await store.put(paths.partitioned(TopicName.parse("__change_events")), b'{"partitions": 1}')
        await store.close()
        stores = {"metadata_url": "metadataStoreUrl", "storage_uri": "bookkeeperMetadataServiceUri"}
        settings = Settings(cluster_name=cluster.name, **{name: cluster.settings[key] for name, key in stores.items()})
        await asyncio.to_thread(print_check, settings)
    counts = [line.strip() for line in capsys.readouterr().out.splitlines()[1:6]]
    assert counts == [f"1  {each}" for each in ("tenant", "namespace", "partitioned topic", "topic", "subscription")]
