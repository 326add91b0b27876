"""What the chart renders, and what it refuses."""

import json
import re

import pytest
import yaml

from tests.deploy import image
from tests.deploy.helm import CHART, NAMESPACE, PAGE, Manifests, Refused, helm
from tests.deploy.values import AUTH, EACH_MODE, JOINING, ON_ZOOKEEPER, TLS
from tests.docs.pages import ROOT, blocks
from turnout import __version__
from turnout.config.loader import load_settings
from turnout.config.settings import Settings

pytestmark = pytest.mark.compat


def settings_of(manifests):
    variables = {name: value.replace("$(POD_NAME)", "pod-0") for name, value in manifests.variables.items() if value}
    settings, without_effect = load_settings(Settings(), b"", "", variables)
    assert without_effect == []
    return settings


@pytest.mark.parametrize("mode", EACH_MODE)
def test_helm_finds_no_fault(mode):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=EACH_MODE[mode])


def test_each_values_file_in_the_manual_gives_a_brokers_settings():
    """A block that names no mode adds to the one before that does."""
    base, found = {}, list(map(yaml.safe_load, blocks(PAGE, "yaml")))
    for values in found:
        base = values if "mode" in values else base
        settings_of(Manifests(base | values))
    assert {values.get("mode") for values in found} >= set(EACH_MODE)


def test_the_chart_is_for_this_version_and_the_images_user():
    manifests = Manifests({})
    assert manifests.container["image"] == f"turnout:{__version__}"
    assert image.instructions("USER") == ["{runAsUser}:{runAsGroup}".format_map(manifests.pod["securityContext"])]


def test_the_schema_knows_every_value_and_no_other():
    def compare(values, schema):
        assert values.keys() == schema["properties"].keys() - {"global"}
        for key, value in values.items():
            if "properties" in schema["properties"][key]:
                compare(value, schema["properties"][key])

    compare(yaml.safe_load((CHART / "values.yaml").read_text()), json.loads((CHART / "values.schema.json").read_text()))


def test_a_brokers_name_resolves_while_it_starts_and_stops_and_only_ready_ones_get_new_clients():
    manifests = Manifests(ON_ZOOKEEPER, release="east")
    services = {each["metadata"]["name"]: each["spec"] for each in manifests.of_kind("Service")}
    headless = services.pop(name := manifests.stateful_set["spec"]["serviceName"])
    assert settings_of(manifests).advertised_address == f"pod-0.{name}.{NAMESPACE}.svc.cluster.local"
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
    assert manifests.is_selected_by(headless["selector"])
    assert "publishNotReadyAddresses" not in services["east-turnout"]
    assert manifests.pod["enableServiceLinks"] is False


@pytest.mark.parametrize(("values", "grace_s"), [(ON_ZOOKEEPER, 7 + 2000 + 30), (JOINING, 7 + 2 * 2000 + 30)])
def test_the_grace_period_covers_the_delay_and_the_handover(values, grace_s):
    manifests = Manifests(values | {"shutdown": {"delaySeconds": 7, "timeoutSeconds": 2000}})
    assert settings_of(manifests).shutdown_ms == 2_000_000
    assert manifests.container["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "7"]
    assert manifests.pod["terminationGracePeriodSeconds"] == grace_s


@pytest.mark.parametrize(
    ("values", "budgets"),
    [({}, 0), (ON_ZOOKEEPER, 1), (JOINING, 1), (JOINING | {"pulsar": {"release": "east", "shareService": True}}, 0)],
)
def test_several_brokers_are_under_exactly_one_disruption_budget(values, budgets):
    manifests = Manifests(values)
    selectors = [each["spec"]["selector"]["matchLabels"] for each in manifests.of_kind("PodDisruptionBudget")]
    assert list(map(manifests.is_selected_by, selectors)) == [True] * budgets


@pytest.mark.parametrize(
    ("pulsar", "config_map", "app"),
    [
        ({"release": "east"}, "east-pulsar-broker", "pulsar"),
        ({"release": "pulsar-mini"}, "pulsar-mini-broker", "pulsar"),
        ({"release": "east", "nameOverride": "bus"}, "east-bus-broker", "bus"),
        ({"release": "east", "fullnameOverride": "main"}, "main-broker", "pulsar"),
    ],
)
def test_pulsars_objects_are_found_by_the_names_that_its_chart_gives_them(pulsar, config_map, app):
    manifests = Manifests({"mode": "join", "pulsar": pulsar | {"shareService": True}})
    assert manifests.container["envFrom"] == [{"configMapRef": {"name": config_map}}]
    assert manifests.is_selected_by({"app": app, "release": pulsar["release"], "component": "broker"})
    assert config_map in settings_of(manifests).web_hosts.split(",")


def test_settings_arrive_as_they_were_typed():
    typed = {"maxMessageSize": 10485760, "loadBalancerBrokerLoadTargetStd": 0.5, "pipeline.conf.spark.x": 'a: "b"'}
    typed |= {"authorizationEnabled": False, "backlogQuotaDefaultLimitBytes": 10**12, "anonymousUserRole": "no"}
    variables = Manifests(AUTH | {"settings": typed}).variables
    expected = ["10485760", "0.5", 'a: "b"', "false", "1000000000000", "no"]
    assert [variables[f"PULSAR_PREFIX_{key}"] for key in typed] == expected


def test_a_packaged_chart_holds_the_projects_own_rules_and_dashboard(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    manifests = Manifests(EACH_MODE["zookeeper"], chart=next(tmp_path.iterdir()))
    [rules], [dashboard], [monitor] = map(manifests.of_kind, ("PrometheusRule", "ConfigMap", "PodMonitor"))
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())
    assert dashboard["data"]["turnout.json"] == (ROOT / "deploy/dashboard.json").read_text()
    assert manifests.is_selected_by(monitor["spec"]["selector"]["matchLabels"])
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in [each["name"] for each in manifests.container["ports"]]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"replica": 3}, "'replica' not allowed"),
        ({"mode": "cluster"}, "must be one of"),
        ({"replicas": 2}, "the mode embedded has one broker"),
        ({"mode": "zookeeper"}, "needs zookeeper.metadataStoreUrl"),
        (ON_ZOOKEEPER | {"zookeeper": {"metadataStoreUrl": "sqlite:///a.db"}}, "metadataStoreUrl"),
        (ON_ZOOKEEPER | {"mode": "embedded"}, "Set mode=zookeeper"),
        (ON_ZOOKEEPER | {"pulsar": {"shareService": True}}, "Set mode=join"),
        (ON_ZOOKEEPER | {"persistence": {"storageClass": "ssd"}}, "no volume"),
        ({"mode": "join"}, "needs pulsar.release"),
        (JOINING | {"clusterName": "west"}, "come from Pulsar's release"),
        ({"tls": {"enabled": True}}, f"names *.turnout-headless.{NAMESPACE}.svc.cluster.local"),
        ({"tls": {"secretName": "certificate"}}, "tls.enabled is false"),
        ({"auth": {"enabled": True}}, "needs auth.keySecretName"),
        ({"auth": {"keySecretName": "key"}}, "would admit everyone"),
        (AUTH | {"monitoring": {"podMonitor": True}}, "Set monitoring.tokenSecretName"),
        (AUTH | {"settings": {"authenticationEnabled": False}}, "Use auth.enabled"),
        (TLS | {"settings": {"tlsRequireTrustedClientCertOnConnect": True}}, "would refuse the probes"),
        ({"settings": {"brokershutdowntimeoutms": 1}}, "Use shutdown.timeoutSeconds"),
        ({"settings": {"PULSAR_PREFIX_maxMessageSize": 1}}, "without PULSAR_PREFIX_"),
        ({"settings": {"tokenSecretKey": "data:;base64,c2VjcmV0"}}, "would show a secret"),
        ({"settings": {"tokenSecretKey": "file:/a.key, data:;base64,c2VjcmV0"}}, "would show a secret"),
        ({"settings": {"zookeeper.ssl.keyStore.password": "/c2VjcmV0"}}, "would show a secret"),
        ({"settings": {"superUserRoles": ["a", "b"]}}, "superUserRoles"),
        ({"extraEnv": [{"name": "PULSAR_PREFIX_webServicePort", "value": "1"}]}, "is set already"),
        ({"ports": {"http": 6650}}, "its own number"),
        ({"fullnameOverride": "a" * 53}, "at most 52"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "by which the chart finds its pods"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, reason):
    with pytest.raises(Refused, match=re.escape(reason)) as refusal:
        Manifests(values)
    assert "c2VjcmV0" not in str(refusal.value)
