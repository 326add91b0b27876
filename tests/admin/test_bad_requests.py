"""Mistaken requests, sent as they are: a client library would mend or refuse most of them."""

import http.client
import itertools
import json
import re
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from turnout.admin.routes import ROUTES
from turnout.auth.principals import Access
from turnout.testing import standalone

NAMESPACE = "/admin/v2/namespaces/public/default"
TOPICS = "/admin/v2/persistent/public/default"
GOOD = {"tenant": "public", "namespace": "default", "topic": "t", "subscription": "s", "cluster": "standalone"}
COMMON = ("tenant", "namespace", "topic")
BAD_NAMES = ["..", "%2e%2e", "..%2f..%2fescaped", "%2fescaped", "..%5cescaped", "%00", "%ff", "+", "x" * 2000, "-1"]
BAD_BODIES = [b"{", b"[[]]", b'"text"', b"-1", b"1e999", b"\xff", b'{"a": "\\ud800"}', b"[" * 5000, b"9" * 30, b"{}"]


def send(cluster, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection(urlsplit(cluster.admin_url).netloc, timeout=60)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        answer = connection.getresponse()
        data = answer.read()
    return answer.status, json.loads(data)["reason"] if answer.status >= 400 else None


def filled(route, **given):
    return re.sub(r"\{(\w+)\}", lambda name: (GOOD | given).get(name[1], "1"), route.path)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("PUT", "/admin/v2/tenants/acme", b"{", 400, "invalid request body"),
        ("PUT", "/admin/v2/tenants/acme", b'{"allowedClusters": "standalone"}', 400, "allowedClusters"),
        ("PUT", "/admin/v2/tenants/acme", b'{"allowedClusters": ["nowhere"]}', 412, "nowhere"),
        ("PUT", "/admin/v2/tenants/a%20b", b"{}", 412, "invalid tenant name"),
        ("PUT", "/admin/v2/namespaces/nobody/ns", None, 404, "nobody"),
        ("PUT", NAMESPACE, None, 409, "already exists"),
        ("POST", f"{NAMESPACE}/retention", b'{"retentionTimeInMinutes": 5}', 400, "Use -1"),
        ("POST", f"{NAMESPACE}/messageTTL", b"", 400, "needs a JSON body"),
        ("PUT", f"{TOPICS}/a%2Fb", None, 412, "slash"),
        ("PUT", f"{TOPICS}/%ff", None, 412, "not UTF-8"),
        ("PUT", f"{TOPICS}/p/partitions", b"0", 406, "1 to 10000 partitions"),
        ("GET", f"{TOPICS}/missing/stats", None, 404, "does not exist"),
        ("POST", f"{TOPICS}/t/subscription/s/skip/many", None, 400, "whole number"),
        ("POST", "/admin/v2/schemas/public/default/t/schema", b'{"type": "AVRO", "schema": "{"}', 422, "invalid AVRO"),
        ("PATCH", NAMESPACE, None, 405, "takes DELETE, GET, PUT"),
        ("GET", "/admin/v2/nothing", None, 404, "no route"),
        ("PUT", "/admin/v2/tenants/acme", b" " * (2**24 + 1), 413, "at most"),
    ],
    ids=lambda value: str(value[:40] if isinstance(value, str | bytes) else value),
)
def test_a_mistake_gets_its_status_and_a_reason(cluster, method, path, body, status, cause):
    got, reason = send(cluster, method, path, body)
    assert got == status
    assert cause in reason


def test_a_page_from_another_site_cannot_change_anything(cluster):
    assert send(cluster, "PUT", f"{TOPICS}/planted", Origin="http://other.example")[0] == 403
    assert send(cluster, "GET", f"{TOPICS}/planted/stats")[0] == 404


@pytest.mark.slow
def test_no_name_or_body_on_any_route_fails_the_broker_or_reaches_outside_its_folder(tmp_path):
    faults, turns, data = [], itertools.cycle(BAD_NAMES), tmp_path / "a" / "b" / "data"
    with standalone(data_dir=data) as cluster:
        before = {path.name for path in data.iterdir()}
        for route in ROUTES:
            if route.access is Access.BROKER or (route.method != "GET" and "{" not in route.path):
                continue  # Those without a name act on the whole cluster, and have tests of their own.
            send(cluster, "PUT", f"{TOPICS}/t/subscription/s")
            names = re.findall(r"\{(\w+)\}", route.path)
            # The same code reads these three names for every route, so the routes share the bad ones out.
            tries = {name: [next(turns)] if name in COMMON and len(names) > 1 else BAD_NAMES for name in names}
            requests = [(filled(route, **{name: bad}), b"{}") for name in names for bad in tries[name]]
            if route.method in ("PUT", "POST") and "tenant" in names:
                requests += [(filled(route), body) for body in BAD_BODIES]
            for path, body in requests:
                status, reason = send(cluster, route.method, path, body)
                if status >= 500 or reason == "":
                    faults.append((route.method, path[:150], body[:20], status, reason))
        assert faults == []
        assert "Traceback" not in cluster.brokers[0].log()
        assert {path.name for path in data.iterdir()} == before
    assert [path for path in tmp_path.rglob("*") if data not in path.parents] == [tmp_path / "a", data.parent, data]
    assert not list(data.rglob("*escaped*"))
