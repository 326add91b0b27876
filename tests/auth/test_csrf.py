"""What a web page can make a browser send to a broker that has no authentication."""

import http.client
from contextlib import closing

import pytest

from turnout.auth.csrf import CrossSiteFilter
from turnout.errors import Forbidden
from turnout.testing import standalone


@pytest.fixture(scope="module")
def ask():
    def status(method, path, **headers):
        with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
            given = {name.replace("_", "-"): value.format(own=address) for name, value in headers.items()}
            connection.request(method, path, headers=given)
            return connection.getresponse().status

    with standalone(settings={"webServiceAllowedHosts": "Broker.Test"}) as cluster:
        address = cluster.brokers[0].id
        yield status
        assert cluster.admin.get("/namespaces/public") == ["public/default"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Referer": "http://other.test/{own}/", "Accept_Language": "en"},
        {"Host": "rebound.test:8080", "Origin": "http://rebound.test:8080"},
        {"Host": "rebound.test:8080"},
        {"Host": "127.0.0.1.rebound.test"},
        {"Host": "rebound.test", "Authorization": "Bearer anything"},
    ],
    ids=str,
)
def test_another_sites_page_can_neither_read_nor_change(ask, headers):
    assert ask("GET", "/admin/v2/tenants", **headers) == 403
    assert ask("PUT", "/admin/v2/namespaces/public/planted", **headers) == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://{own}", "Referer": "http://{own}/page", "Sec_Fetch_Site": "same-origin"},
        {"Sec_Fetch_Site": "none"},
        {"Referer": "http://127.0.0.1:1/redirected", "User_Agent": "Go-http-client/1.1"},
        *({"Host": host} for host in ("localhost:8080", "[::1]:8080", "broker.test.:80")),
    ],
    ids=str,
)
def test_its_own_pages_the_address_bar_and_its_own_names_pass(ask, headers):
    assert ask("GET", "/admin/v2/tenants", **headers) == 200


def test_a_link_may_lead_to_a_public_page(ask):
    assert ask("GET", "/status.html", Sec_Fetch_Site="cross-site", Referer="https://wiki.test/") == 200


def test_beyond_loopback_programs_may_use_any_name_and_browsers_may_not():
    guard, host = CrossSiteFilter(["broker-0"], on_loopback=False), {"Host": "balancer.test"}
    guard.check(host | {"User-Agent": "curl/8"}, is_public=False, is_proven=False)
    guard.check(host | {"User-Agent": "Mozilla/5.0"}, is_public=False, is_proven=True)
    for mark in ({"User-Agent": "Mozilla/5.0"}, {"User-Agent": "curl/8", "Accept-Language": ""}):
        with pytest.raises(Forbidden, match="webServiceAllowedHosts"):
            guard.check(host | mark, is_public=False, is_proven=False)
