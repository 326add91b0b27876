"""Each of Apache Pulsar's routes is served, or the manual says that it is refused."""

import re
from fnmatch import fnmatchcase

import pytest

from tests.admin.pulsar_routes import PULSAR_ROUTES, TABLE
from tests.admin.test_bad_requests import send
from tests.docs.pages import ROOT
from tests.support.jvm.process import Jvm

REFUSED = [route for route in PULSAR_ROUTES if not route.is_served]


def listed():
    section = (ROOT / "docs/reference/compatibility.md").read_text().partition("## Admin routes that are refused\n")[2]
    rows = [line for line in section.partition("\n#")[0].splitlines() if line.startswith("|")][2:]
    return [pattern for row in rows for pattern in re.findall(r"`([^`]+)`", row.split("|")[2])]


def is_meant(route, pattern):
    """A pattern without a method stands for all methods."""
    call = f"{route.method} {route.path.removeprefix('/admin/v2')}"
    return fnmatchcase(call, pattern if " " in pattern else f"* {pattern}")


def test_each_route_is_served_or_listed_as_refused():
    assert len(PULSAR_ROUTES) > len(REFUSED) > 0
    patterns = listed()
    assert [route.call for route in REFUSED if not any(is_meant(route, each) for each in patterns)] == []


def test_only_what_is_refused_is_listed():
    served = [route for route in PULSAR_ROUTES if route.is_served]
    assert [(each, route.call) for each in listed() for route in served if is_meant(route, each)] == []
    assert [each for each in listed() if not any(is_meant(route, each) for route in REFUSED)] == []


def test_no_refused_route_is_taken_for_another(cluster):
    cluster.admin.put("/tenants/x", {"allowedClusters": ["standalone"]})
    for path in ("/namespaces/x/x", "/persistent/x/x/x/subscription/x", "/non-persistent/x/x/x"):
        cluster.admin.put(path)
    for route in REFUSED:
        status, reason = send(cluster, route.method, re.sub(r"\{[^}]*\}", "x", route.path), b"{}")
        assert status in (404, 405), route.call
        assert "has no route" in reason or f", not {route.method}" in reason, route.call


@pytest.mark.jvm
@pytest.mark.compat
def test_the_table_is_what_pulsar_s_jars_say(tmp_path):
    printed = Jvm(tmp_path, "pulsar", TABLE.with_name("PulsarRoutes.java")).run().splitlines()
    lines = [line.removeprefix("route\t").rstrip() for line in printed if line.startswith("route\t")]
    assert lines == TABLE.read_text().splitlines()
