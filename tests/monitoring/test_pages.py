"""The manual, the alert rules, the dashboard and the broker agree on names. No Prometheus is needed for that."""

import ast
import re

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.docs.pages import ROOT
from tests.monitoring.prometheus import RULES
from tests.monitoring.reference import assert_documented, documented, family_of
from tests.support.messaging import publish, subscribe
from turnout.testing import standalone

ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
HOW_TO = (ROOT / "docs" / "how-to" / "monitoring.md").read_text()


def declared_in_source():
    """As `documented`. It includes the metrics of modules that a broker imports only when it needs them."""
    sources = (path.read_text() for path in (ROOT / "src").rglob("*.py"))
    nodes = (node for text in sources if "prometheus_client" in text for node in ast.walk(ast.parse(text)))
    for call in (node for node in nodes if isinstance(node, ast.Call) and len(node.args) > 1):
        if (kind := ast.unparse(call.func).rpartition(".")[2].lower()) in ("counter", "gauge", "histogram", "summary"):
            name, _, *labels = map(ast.literal_eval, call.args)
            yield name + "_total" * (kind == "counter"), (kind, set(*labels))


def test_the_reference_has_exactly_the_metrics_of_a_broker_with_their_types_and_labels():
    with standalone() as cluster:
        subscribe(client := cluster.client(), "orders")
        publish(client, "orders", "a")
        text = cluster.admin.exchange("GET", "/metrics")[1].decode()
    served, declared = dict(re.findall(r"^# TYPE (\S+) (\S+)$", text, re.MULTILINE)), dict(declared_in_source())
    assert len(declared) > 20
    assert declared == {name: documented().get(name) for name in declared}
    types = {name: kind for name, (kind, _) in declared.items()} | served
    only_on_linux = {name: kind for name, (kind, _) in documented().items() if name.startswith("process_")}
    assert only_on_linux | types == {name: kind for name, (kind, _) in documented().items()}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            assert_documented(sample.name, sample.labels)


def test_the_alerts_and_the_dashboard_name_only_metrics_that_exist():
    text = RULES.read_text() + (ROOT / "deploy" / "dashboard.json").read_text()
    named = set(re.findall(r"\b(?:pulsar|turnout|process)_\w+", text))
    assert len(named) > 50
    assert {name for name in named if family_of(name) not in documented()} == set()


def test_every_alert_says_what_to_do_and_is_in_the_manual_with_its_severity():
    listed = re.findall(r"^\| `(Turnout\w+)` \| (critical|warning) \|", HOW_TO, re.MULTILINE)
    assert listed == [(rule["alert"], rule["labels"]["severity"]) for rule in ALERTS]
    assert all(rule["annotations"].keys() == {"summary", "description"} for rule in ALERTS)


def test_every_alert_has_a_test_that_provokes_it():
    calls = re.findall(r"\.expecting\((.*?)\)", (ROOT / "tests/monitoring/test_alerts.py").read_text())
    assert set(re.findall(r"Turnout\w+", " ".join(calls))) == {rule["alert"] for rule in ALERTS}
