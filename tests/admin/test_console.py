"""The console, in a real browser. `make compat` needs Chromium on the PATH."""

import html
import http.client
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.cli.test_backups import finished
from tests.support.messaging import publish
from turnout.testing import standalone
from turnout.testing.operations import transfer

HOSTILE = ['<img src=x onerror="document.title=`pwned`">', "a&amp;b 50% #1 ?x=+", "x" * 250]


def render(url, folder, *more):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.fail("install Chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    options = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        f"--user-data-dir={folder}",
        "--virtual-time-budget=1500",
    ]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *options, *quiet, *as_root, "--dump-dom", *more, url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def first_cells(page):
    return [
        html.unescape(text) for text in re.findall(r'<tr><td class="">([^<]*)</td>', page.partition('id="topics"')[2])
    ]


def test_the_page_loads_nothing_from_outside_and_its_reads_need_no_redirect():
    with standalone(brokers=2) as cluster:
        headers, page = cluster.admin.exchange("GET", "/console")
        assert "default-src 'none'" in {key.lower(): value for key, value in headers.items()}["content-security-policy"]
        for path in re.findall(r'(?:src|href)="(/[^"]*)"', page.decode()):
            assert b"://" not in cluster.admin.exchange("GET", path)[1].replace(b"`://$", b"")
        publish(cluster.client(), "orders", "a")
        transfer(cluster, "orders", to=cluster.brokers[1])
        connection = http.client.HTTPConnection(cluster.brokers[0].id)
        connection.request("GET", "/admin/v2/persistent/public/default/orders/stats", headers={"Prefer": "no-redirect"})
        assert json.load(connection.getresponse())["ownerBroker"] == cluster.brokers[1].id
        connection.close()


@pytest.mark.compat
def test_hostile_names_stay_text_and_ten_thousand_topics_come_a_page_at_a_time(tmp_path):
    with standalone(brokers=2) as cluster:
        client = cluster.client()
        for name in HOSTILE:
            publish(client, f"persistent://public/default/{name}", "a")
        cluster.admin.post("/backups/finished", finished("20270101T000000Z-0a0a0a", "acme", 30))
        page = render(f"{cluster.admin_url}/console", tmp_path / "first")
        assert "30 h ago" in page.partition('id="backups"')[2]
        assert sorted(first_cells(page)) == sorted(HOSTILE)
        assert "<img" not in page
        assert "<title>standalone - Turnout</title>" in page
        assert page.count('class="strip"') == len(HOSTILE)

        cluster.admin.put("/namespaces/public/wide")
        cluster.admin.put("/persistent/public/wide/orders/partitions", 10_000)
        page = render(f"{cluster.admin_url}/console#public/wide", tmp_path / "second")
        assert "1 to 20 of 10,000" in page
        assert len(first_cells(page)) == 20
