"""A malformed HTTP request gets an answer at once, and the broker's log takes neither a traceback nor its text."""

import socket
from http.client import HTTPResponse

import pytest

from turnout.net.urls import ADMIN_SCHEMES, parse_url
from turnout.testing import standalone

PUT = b"PUT /admin/v2/tenants/acme HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = PUT + b"Transfer-Encoding: chunked\r\n"
BAD_CHUNKS = {
    "a chunk's size is not text": b"s3cret\xff\r\n",
    "a chunk's size is too long": b"s3cret" * 2000 + b"\r\n",
    "a trailer is not text": b"0\r\ns3cret\xff\r\n\r\n",
}
BAD_HEADS = {
    "the length has 5,000 digits": PUT + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
    "the URL's host is not text": b"GET http://s3cret\xff/admin/v2/tenants HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "the URL's host is bad Punycode": b"GET http://xn--/admin/v2/tenants HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a header's name is not text": PUT + b"s3cret\xff: a\r\n\r\n",
}


@pytest.fixture(scope="module")
def cluster():
    with standalone() as cluster:
        yield cluster


@pytest.fixture
def connection(cluster):
    _, host, port = parse_url(cluster.admin_url, ADMIN_SCHEMES)
    with socket.create_connection((host, port), 30) as connection:
        yield connection


def check_refusal(cluster, connection, data):
    logged = len(cluster.brokers[0].log())
    connection.sendall(data)
    with HTTPResponse(connection) as answer:
        answer.begin()
        assert answer.status == 400
        assert "malformed" in answer.read().decode()
    assert connection.recv(1) == b""  # The broker logs before it hangs up.
    news = cluster.brokers[0].log()[logged:]
    assert "refused a malformed HTTP request" in news
    assert "Traceback" not in news
    assert "s3cret" not in news
    assert "acme" not in cluster.admin.get("/tenants")


@pytest.mark.parametrize("fault", BAD_HEADS)
def test_a_malformed_head_is_refused(cluster, connection, fault):
    check_refusal(cluster, connection, BAD_HEADS[fault])


@pytest.mark.parametrize("fault", BAD_CHUNKS)
def test_a_malformed_body_that_arrives_with_the_head_is_refused(cluster, connection, fault):
    check_refusal(cluster, connection, CHUNKED + b"\r\n" + BAD_CHUNKS[fault])


@pytest.mark.parametrize("fault", BAD_CHUNKS)
def test_a_malformed_body_that_the_broker_was_waiting_for_is_refused(cluster, connection, fault):
    go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(CHUNKED + b"Expect: 100-continue\r\n\r\n")
    assert connection.recv(len(go_on)) == go_on
    check_refusal(cluster, connection, BAD_CHUNKS[fault])
