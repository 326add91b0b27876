"""Among 10,000 topics, the console finds the one that is behind, and loads none of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.console.scenes import leave_backlog
from turnout.client.admin import AdminClient
from turnout.testing import standalone

pytestmark = [pytest.mark.compat, pytest.mark.timeout(600)]

TOPICS = 10_000
CALLERS = 20


@pytest.mark.parametrize("stores", ["embedded", "bookkeeper"])
def test_ten_thousand_topics_are_searched_and_sorted_and_none_is_loaded(console_of, request, stores):
    def create(first):
        admin = AdminClient(cluster.admin_url)
        for number in range(first, TOPICS, CALLERS):
            admin.put(f"/persistent/public/default/topic-{number:05}")

    settings = request.getfixturevalue("bookkeeper_settings") if stores == "bookkeeper" else {}
    with standalone(brokers=2, settings=settings) as cluster:
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(create, range(CALLERS)))
        leave_backlog(cluster, "topic-09876", 1200, batch=100)
        cluster.admin.put("/persistent/public/default/topic-09876/unload")

        console = console_of(cluster, "topics")
        console.shows(console.main, "1 to 50 of 10,000")
        console.shows(console.main.locator("tbody tr").first, "topic-09876", "1,200", "billing", "not loaded")
        expect(console.main.locator(".notice")).to_have_count(0)
        console.main.get_by_label("Search").fill("0777")
        expect(console.cells("Topic")).to_have_count(11)
        console.open("topics?sort=topic&page=200")
        console.shows(console.cells("Topic").last, "topic-09999")
        console.tab("Overview")
        console.shows(console.card("Furthest behind"), "topic-09876")

        cluster.admin.put("/persistent/public/default/wide/partitions", 2000)
        console.open("topics/persistent/public/default/wide")
        console.shows(console.card("Partitions"), "1 to 20 of 2,000")
        assert [cluster.admin.get(f"/brokers/{each.id}/stats")["topics"] for each in cluster.brokers] == [0, 0]
