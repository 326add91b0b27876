import pytest

from turnout.errors import BadRequest, Unavailable
from turnout.net.urls import ADMIN_SCHEMES, SERVICE_SCHEMES, first_to_answer, join_hosts, parse_url, split_hosts


def test_each_host_gets_the_scheme_and_its_default_port():
    urls = split_hosts("pulsar+ssl://a, [::1]:7,pulsar+ssl://b:8/")
    addresses = [parse_url(url, SERVICE_SCHEMES) for url in urls]
    assert [(each.host, each.port) for each in addresses] == [("a", 6651), ("::1", 7), ("b", 8)]
    assert all(each.is_tls for each in addresses)
    assert join_hosts([each.url for each in addresses]) == "pulsar+ssl://a:6651,[::1]:7,b:8"


@pytest.mark.parametrize(
    "url", ["", "a:1", "pulsar://a", "http://", "http://a:0", "http://a:65536", "http://[a", "http://u:p@a"]
)
def test_what_is_not_an_admin_url(url):
    assert parse_url(url, ADMIN_SCHEMES) is None


def test_only_a_host_that_is_away_is_passed_over():
    def call(outcome):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    assert first_to_answer([Unavailable("a"), "b", "c"], call) == "b"
    with pytest.raises(Unavailable, match="last"):
        first_to_answer([Unavailable("first"), Unavailable("last")], call)
    with pytest.raises(BadRequest):
        first_to_answer([BadRequest("a"), "b"], call)
