"""Which settings are in force after a dynamic one has changed, or the file has been read again."""

import dataclasses

import pytest

from tests.config.test_loader import load
from turnout.cluster.live_settings import in_force
from turnout.config import changes
from turnout.config.process_ports import further_standalone_brokers
from turnout.config.settings import Settings
from turnout.errors import BadSettings

LOGIN, PLUGIN = "brokerClientAuthenticationParameters", "brokerClientAuthenticationPlugin"


@pytest.mark.parametrize(
    ("key", "given", "stored"),
    [
        ("allowAutoTopicCreation", "Yes", "true"),
        ("allowAutoTopicCreation", "0", "false"),
        ("allowAutoTopicCreationType", "PARTITIONED", "partitioned"),
        ("maxTopicsPerNamespace", " 1_000 ", "1000"),
        ("loadBalancerSheddingIntervalMinutes", "2", "2"),
        ("maxMessagePublishBufferSizeInMB", "-1", "-1"),
        ("logLevel", "WARN", "warning"),
        (LOGIN, "file:///etc/token", "file:///etc/token"),
        (LOGIN, "tlsCertFile:/a.pem,tlsKeyFile:/a.key", "tlsCertFile:/a.pem,tlsKeyFile:/a.key"),
    ],
)
def test_a_value_is_stored_as_pulsar_reads_it(key, given, stored):
    assert changes.text_to_store(key, given) == stored


@pytest.mark.parametrize(
    ("key", "given", "cause"),
    [
        ("allowAutoTopicCreation", "maybe", "true or false"),
        ("replicationStartAt", "middle", "one of latest, earliest"),
        ("defaultNumPartitions", "0", "at least 1"),
        ("defaultNumPartitions", "10001", "at most 10000"),
        ("maxTopicsPerNamespace", "1.5", "whole number"),
        ("loadBalancerCPUResourceWeight", "nan", "at least 0"),
        ("superUserRoles", " ", "printable"),
        ("superUserRoles", "a\nb", "printable"),
        ("superUserRoles", "a" * 4097, "4096"),
        (LOGIN, "token:s3cret", "must not hold a secret"),
        (LOGIN, "tlsCertFile:/a.pem,password:s3cret", "must not hold a secret"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_value_is_refused_even_where_a_file_would_get_a_warning(key, given, cause):
    with pytest.raises(BadSettings, match=cause) as refused:
        changes.text_to_store(key, given)
    assert "s3cret" not in str(refused.value)


def test_stored_values_that_cannot_be_used_are_left_out_one_by_one():
    stored = {
        "maxTopicsPerNamespace": "7",
        "defaultNumPartitions": "many",
        "clusterName": "other",
        "maxConcurrentLookupRequest": "5",
        PLUGIN: "org.example.OAuth2",
        "superUserRoles": "",
    }
    settings, ignored = in_force(Settings(superusers="root"), stored)
    assert settings == Settings(superusers="root", max_topics=7)
    assert ignored.keys() == stored.keys() - {"maxTopicsPerNamespace", "superUserRoles"}


def test_a_missing_token_file_does_not_cost_the_other_dynamic_settings():
    configured = Settings(client_plugin="token", client_parameters="file:/no/token")
    assert in_force(configured, {"maxTopicsPerNamespace": "7"}) == (dataclasses.replace(configured, max_topics=7), {})


def test_a_plugin_and_its_parameters_count_together():
    configured = Settings(client_plugin="basic", client_parameters="ann:secret")
    settings, ignored = in_force(configured, {PLUGIN: "token", LOGIN: "abc"})
    assert (settings.client_plugin, settings.client_parameters, ignored) == ("token", "abc", {})


def test_tls_for_calls_cannot_be_turned_on_past_a_key_store_that_would_have_stopped_the_start():
    configured, _ = load("brokerClientTlsEnabledWithKeyStore=true")
    settings, ignored = in_force(configured, {"brokerClientTlsEnabled": "true"})
    assert not settings.client_tls
    assert "no Java key store" in ignored["brokerClientTlsEnabled"]


def test_a_reload_takes_what_needs_no_restart_and_names_the_rest():
    running, _ = load("maxProducersPerTopic=1\nwebServicePort=1\npipeline.conf.a=1")
    fresh, _ = load("logLevel=debug\nwebServicePort=2\npipeline.conf.a=2\nbrokerClientTlsEnabled=true")
    reloaded = changes.with_reloaded(running, fresh)
    assert changes.differing_keys(running, reloaded) == ["logLevel", "maxProducersPerTopic"]
    assert changes.differing_keys(reloaded, fresh) == ["webServicePort", "brokerClientTlsEnabled", "pipeline.conf.*"]
    assert changes.with_reloaded(running, fresh, ["maxProducersPerTopic"]).max_producers == 1


def test_a_reload_cannot_take_away_the_key_of_authentication_that_stays_on():
    running, _ = load("authenticationEnabled=true\nauthenticationProviders=token\ntokenSecretKey=file:/key")
    with pytest.raises(BadSettings, match=r"only a restart can change: .*tokenSecretKey"):
        changes.with_reloaded(running, Settings())


def test_further_standalone_brokers_are_advertised_at_their_own_ports():
    first = Settings(port=7000, advertised_listeners="out:pulsar://gate.example:9000")
    assert {
        number: (each.port, each.web_port, each.advertised_listeners)
        for number, each in further_standalone_brokers(first, 3).items()
    } == {1: (7001, 0, "out:pulsar://gate.example:9001"), 2: (7002, 0, "out:pulsar://gate.example:9002")}
    assert further_standalone_brokers(Settings(), 2) == {1: Settings(port=0, web_port=0)}
    with pytest.raises(BadSettings, match="fixed numbers"):
        further_standalone_brokers(dataclasses.replace(first, port=0), 2)
