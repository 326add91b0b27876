"""The console's files, and the reads that a page needs. `tests/console` looks at the pages in a real browser."""

import http.client
import json
import posixpath
import re
from contextlib import closing

import pytest

from tests.support.messaging import publish
from turnout.client.admin import AdminError
from turnout.testing import standalone
from turnout.testing.operations import transfer


@pytest.fixture(scope="module")
def cluster():
    with standalone(brokers=2) as running:
        yield running


def fetch(broker, path, headers=None):
    with closing(http.client.HTTPConnection(broker.id)) as connection:
        connection.request("GET", path, headers=headers or {})
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read().decode()


def test_the_root_leads_to_the_console_and_the_log_names_it(cluster):
    status, headers, _ = fetch(broker := cluster.brokers[0], "/")
    assert (status, headers["Location"]) == (302, "/console")
    assert f"the console is at {broker.admin_url}/console\n" in broker.log()


def test_every_file_that_the_page_needs_is_served_and_none_is_from_outside_or_makes_markup(cluster):
    _, headers, page = fetch(cluster.brokers[0], "/console")
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    wanted, seen = set(re.findall(r'(?:src|href)="(/[^"]*)"', page)), set()
    while wanted - seen:
        seen.add(path := min(wanted - seen))
        status, _, text = fetch(cluster.brokers[0], path)
        assert status == 200, path
        assert re.findall(r"https?://[\w.]+", text) in ([], ["http://www.w3.org"]), path  # The name of SVG.
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|\bmethod:", text), path
        imported = re.findall(r'^import .* from "(.*)";$', text, re.MULTILINE)
        wanted |= {posixpath.normpath(posixpath.join(posixpath.dirname(path), each)) for each in imported}
    assert "/console/pages/topic_messages.js" in seen


@pytest.mark.parametrize("name", ["__init__.py", "..%2Froutes.py", "pages", "pages/missing.js"])
def test_no_other_file_is_served(cluster, name):
    with pytest.raises(AdminError, match="the console has no file"):
        cluster.admin.exchange("GET", f"/console/{name}")


def test_a_pages_reads_need_no_redirect(cluster):
    cluster.admin.put("/persistent/public/default/orders/subscription/keeps-the-message")
    publish(cluster.client(), "orders", "a")
    transfer(cluster, "orders", to=cluster.brokers[1])

    def read(path):
        return json.loads(fetch(cluster.brokers[0], f"/admin/v2{path}", {"Prefer": "no-redirect"})[2])

    assert read("/persistent/public/default/orders/stats")["ownerBroker"] == cluster.brokers[1].id
    assert read("/overview/persistent/public/default/orders/messages")["messages"][0]["value"] == "a"
