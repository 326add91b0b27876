import codecs
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.jvm import jars
from tests.support.jvm.process import Jvm
from tests.support.seeded import seeded
from turnout.config import properties_file, pulsar_defaults
from turnout.config.loader import load_settings
from turnout.config.settings import FIELDS_BY_KEY, Settings
from turnout.errors import BadSettings

CLEAN = {
    "clusterName": "blue",
    "brokerServicePort": "7000",
    "brokerDeduplicationEnabled": "true",
    "allowAutoTopicCreation": "false",
    "metadataStoreUrl": "sqlite:///srv/données/m.db",
    "pipeline.conf.spark.executor.memory": "2g",
}
MEANT = Settings(
    cluster_name="blue",
    port=7000,
    deduplication=True,
    auto_create_topics=False,
    metadata_url="sqlite:///srv/données/m.db",
    spark_conf=(("spark.executor.memory", "2g"),),
)


def load(data, **environment):
    return load_settings(Settings(), data if isinstance(data, bytes) else data.encode(), "broker.conf", environment)


@seeded
@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["=", " = ", "\t=\t", ": "]),
    st.sampled_from(["", " ", "\t "]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["{}", '"{}"']),
    st.booleans(),
)
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline, equals, pad, case, quoting, ends_its_line):
    lines = [
        pad + key + equals + quoting.format(case(value) if value in ("true", "false") else value) + pad
        for key, value in CLEAN.items()
    ]
    text = newline.join([lines[0], "", f"{pad}# brokerServicePort=1", *lines[1:]]) + newline * ends_its_line
    assert load(text.encode(encoding)) == (MEANT, [])


def test_a_variable_outranks_the_file_and_a_later_line_an_earlier():
    text = "webServicePort=1\nwebServicePort=2\nbrokerServicePort=3"
    settings, _ = load(text, PULSAR_PREFIX_brokerServicePort="4")
    assert (settings.web_port, settings.port) == (2, 4)


def test_a_variable_without_the_prefix_counts_under_the_exact_name_of_a_key():
    variables = {"webServicePort": " 5 ", "brokerServicePort": "6", "PULSAR_PREFIX_brokerServicePort": "7"}
    unrelated = {"PATH": "/bin", "CLUSTERNAME": "x y", "PULSAR_MEM": "-Xmx1g", "PF_numIOThreads": "1", "port": "x"}
    secret = {"brokerClientAuthenticationParameters": "ann:a #1\\b", "tlsKeyStorePassword": "s3cret"}
    settings, without_effect = load("webServicePort=1\nbrokerServicePort=2", **variables, **unrelated, **secret)
    assert settings == Settings(web_port=5, port=7, client_parameters="ann:a #1\\b")
    assert without_effect == ["tlsKeyStorePassword"]
    with pytest.raises(BadSettings, match="the variable bookkeeper_tlsClientAuthentication: "):
        load("", bookkeeper_tlsClientAuthentication="true")


def test_pulsars_defaults_load_with_no_warning(caplog):
    text = "".join(f"{key}={value}\n" for key, value in pulsar_defaults.defaults().items())
    assert load(text)[1] == []
    assert (
        load(text + "maxUnloadPercentage=0.20\nsubscriptionTypesEnabled=Exclusive, Shared,Failover,Key_Shared")[1] == []
    )
    assert load(text + "enableBusyWait=true\nmistypedKey=1")[1] == ["enableBusyWait", "mistypedKey"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("text", "meant", "warning"),
    [
        ("clusterName blue", {"cluster_name": "blue"}, None),
        ("metadataStoreUrl=zk\\:a\\:2181/\\u00e9", {"metadata_url": "zk:a:2181/é"}, None),
        ("statusFilePath=C\\\\\nclusterName=blue", {"cluster_name": "blue"}, None),
        ("# a comment \\\nclusterName=blue", {"cluster_name": "blue"}, None),
        ("advertisedAddress", {}, None),
        ("hunter2", {}, "line 1 is skipped: expected key=value$"),
        ("[broker]\naHVudGVyMg==", {}, "line 2 is skipped: expected key=value$"),
        ("zookeeperServers=a:2181,b:2181/x", {"metadata_url": "zk:a:2181,b:2181/x"}, None),
        ("zookeeperServers=old\nmetadataStoreUrl=new:2181", {"metadata_url": "zk:new:2181"}, None),
        ("globalZookeeperServers=g\nconfigurationStoreServers=c/x", {"configuration_url": "zk:c/x"}, None),
        ("bookkeeperMetadataServiceUri=metadata-store:a:1", {"storage_uri": "metadata-store:zk:a:1"}, None),
        ("zooKeeperSessionTimeoutMillis=9000\nmetadataStoreSessionTimeoutMillis=5000", {"lease_ms": 9000}, None),
        ("replicationTlsEnabled=true", {"client_tls": True}, None),
        ("loadBalancerCPUResourceWeight=0.5d", {"cpu_weight": 0.5}, None),
        ("maxMessagePublishBufferSizeInMB=-1", {"publish_buffer_mb": 10**9}, None),
        ("brokerServiceCompactionMonitorIntervalInSeconds=0", {"compaction_check_s": 10**9}, None),
        ("maxUnackedMessagesPerConsumer=-1", {"max_unacked_per_consumer": 0}, "takes it as 0"),
        ("defaultNumPartitions=0", {}, "takes it as 1"),
        ("maxMessageSize=1000000000", {"max_message_bytes": 2**28}, "takes it as 268435456"),
        ("allowAutoTopicCreation=maybe", {"auto_create_topics": False}, "takes it as false"),
        ("replicationStartAt=now", {}, "takes it as latest"),
        ("internalListenerName=inside", {"internal_listener": "inside"}, None),
        ("proxyRoles=proxy", {"proxy_roles": "proxy"}, None),
        ("tlsEnabledWithKeyStore=true\nauthorizationProvider=org.example.Ranger", {}, None),
        ("tlsRequireTrustedClientCertOnConnect=true", {"tls_requires_certificate": True}, None),
        ("advertisedListeners=a:PULSAR://h:1,a:http://h", {"advertised_listeners": "a:PULSAR://h:1,a:http://h"}, None),
    ],
)
def test_what_starts_pulsar_is_taken_as_pulsar_takes_it(caplog, text, meant, warning):
    assert load(text)[0] == Settings(**meant)
    assert re.search(warning, caplog.messages[-1]) if warning else not caplog.messages
    assert "hunter2" not in caplog.text
    assert "aHVudGVyMg" not in caplog.text


@pytest.mark.compat
def test_the_list_of_pulsars_defaults_is_pulsars(tmp_path):
    (printer := Jvm(tmp_path, "pulsar", Path(jars.__file__).with_name("PulsarDefaults.java"))).run()
    theirs = {each.key: each.value for each in properties_file.parse(printer.log.read_bytes())}
    assert theirs.keys() == pulsar_defaults.defaults().keys()
    assert [
        key
        for key, ours in pulsar_defaults.defaults().items()
        if ours and not pulsar_defaults.is_default(key, theirs[key])
    ] == []


def test_a_comment_after_a_value_is_not_part_of_it():
    settings, _ = load('metadataStoreUrl=sqlite:///a#1.db  # moved\nclusterName="blue" # ours\nwebServicePort=1 # web')
    assert (settings.metadata_url, settings.cluster_name, settings.web_port) == ("sqlite:///a#1.db", "blue", 1)


def test_keys_without_effect_are_listed_unless_they_are_empty():
    assert load("numIOThreads=4\nnumHttpServerThreads=\nauthenticationEnabled=false") == (Settings(), ["numIOThreads"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("brokerServicePort=six", "line 2: brokerServicePort must be a whole number, not 'six'"),
        ("brokerServicePort=70000", "must be at most 65535"),
        ("keepAliveIntervalSeconds=nan", "must be at least 0"),
        ("keepAliveIntervalSeconds=0,5", "must be a number"),
        ("authenticationEnabled=ture", "must be true or false"),
        ("encryptionRequireOnProducer=1", "must be true or false"),
        ("export authenticationEnabled=true", "line 2: expected key=value"),
        ("clusterName=east coast", "invalid cluster name"),
        ("advertisedAddress=pulsar://broker-1", "advertisedAddress must be a host"),
        ("maxPendingHandshakes=0", "must be at least 1"),
        ("allowAutoTopicCreationType=both", "must be one of non-partitioned, partitioned"),
        ("managedLedgerDefaultAckQuorum=3", "must not rise"),
        ("bookkeeperTLSClientAuthentication=True", "needs bookkeeperTLSTrustCertsFilePath"),
    ],
)
def test_a_bad_line_is_named_with_its_fault(line, cause):
    with pytest.raises(BadSettings, match=cause):
        load(f"# settings\n{line}\n")


@seeded
@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_BE]), st.sampled_from(list(FIELDS_BY_KEY)), st.binary())
def test_no_bytes_get_past_as_anything_but_settings_or_a_clear_error(mark, key, value):
    with suppress(BadSettings):
        settings, _ = load(mark + key.encode() + b"=" + value)
        assert type(getattr(settings, FIELDS_BY_KEY[key].name)) is type(FIELDS_BY_KEY[key].default)


@pytest.mark.parametrize("prefix", ["PULSAR_PREFIX_", ""])
def test_a_comment_in_a_variable_is_not_part_of_its_value(prefix):
    """`docker run --env-file` leaves it in."""
    variables = {
        "metadataStoreUrl": "sqlite:///a#1.db  # moved",
        "clusterName": '"blue" # ours',
        "webServicePort": "1 #",
    }
    settings, _ = load("", **{prefix + name: value for name, value in variables.items()})
    assert settings == Settings(metadata_url="sqlite:///a#1.db", cluster_name="blue", web_port=1)


def test_former_keys_do_not_lead_a_broker_away_from_its_embedded_store():
    left_over = "zookeeperServers=a:2181\nconfigurationStoreServers=b:2181\n"
    embedded = Settings(metadata_url="sqlite:///m.db")
    expected = (embedded, ["zookeeperServers", "configurationStoreServers"])
    assert load(left_over + "metadataStoreUrl=sqlite:///m.db") == expected
    assert load_settings(embedded, left_over.encode(), "standalone.conf", {}) == expected


def test_an_empty_variable_does_not_open_a_broker_that_the_file_closes(caplog):
    """Compose makes one of `authenticationEnabled=${UNSET}`."""
    text = "authenticationEnabled=true\nauthenticationProviders=basic\nbasicAuthConf=/p\nadvertisedAddress=a"
    settings, _ = load(text, authenticationEnabled="", authorizationEnabled="", advertisedAddress="")
    assert (settings.authentication, settings.advertised_address) == (True, "")
    assert len(caplog.messages) == 1
    assert "the variable authenticationEnabled is empty" in caplog.text
