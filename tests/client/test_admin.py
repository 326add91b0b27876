import socket
import subprocess
import sys

import pytest

from tests.support.scripted_http import HANG_UP, scripted_http
from turnout.client.admin import AdminClient, AdminError
from turnout.client.credentials import Credentials
from turnout.errors import BadRequest


def test_paths_queries_and_answers():
    with scripted_http((200, {"a": 1}), (200, b"1.0"), (204, b"")) as server:
        admin = AdminClient(server.url + "/")
        assert admin.get("/persistent/t/n/a b%2Fé", force=True, absent=None, path="a&b") == {"a": 1}
        assert admin.get("/metrics") == "1.0"
        assert admin.put("tenants/x", False) is None
    assert [(request.path, request.body) for request in server.requests] == [
        ("/admin/v2/persistent/t/n/a%20b%2F%C3%A9?force=true&path=a%26b", b""),
        ("/metrics", b""),
        ("/admin/v2/tenants/x", b"false"),
    ]


def test_a_redirect_keeps_method_body_and_token():
    with scripted_http((200, 7)) as owner, scripted_http((307, b"", {"Location": f"{owner.url}/x?y=1"})) as other:
        assert (
            AdminClient(other.url, credentials=Credentials(method="token", parameters="t0k")).post("/topic", {"n": 1})
            == 7
        )
    [sent] = owner.requests
    assert (sent.method, sent.path, sent.body) == ("POST", "/x?y=1", b'{"n": 1}')
    assert sent.headers["Authorization"] == "Bearer t0k"


@pytest.mark.parametrize(
    ("answers", "status", "reason"),
    [
        ([(409, {"reason": "it exists"})], 409, "^it exists$"),
        ([(502, b"<p>\nBad Gateway")], 502, "^HTTP 502 <p> Bad Gateway$"),
        ([(307, b"", {"Location": "/again"})] * 11, 307, "more than 10 times"),
        ([(307, b"", {"Location": "file:///nowhere"})], 307, "not an HTTP URL"),
        ([HANG_UP], None, "no whole HTTP answer"),
    ],
)
def test_a_failure_has_a_status_and_a_reason(answers, status, reason):
    with scripted_http(*answers) as server, pytest.raises(AdminError, match=reason) as failure:
        AdminClient(server.url).delete("/tenants/x")
    assert failure.value.http_status == status


def test_a_closed_port_and_a_silent_one_are_told_apart():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        admin = AdminClient(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.05)
        with pytest.raises(AdminError, match="gave no answer"):
            admin.get("/tenants")
    with pytest.raises(AdminError, match=f"nothing listens at {admin.admin_url}"):
        admin.get("/tenants")


def test_a_proxy_is_used_for_other_machines_only(monkeypatch):
    with scripted_http((200, "direct")) as broker, scripted_http((200, "proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert AdminClient(broker.url).get("/tenants") == "direct"
        assert AdminClient("http://broker.invalid:1").get("/tenants") == "proxied"


@pytest.mark.parametrize("url", ["host:1", "pulsar://host:1", "http://", "http://host:x", "http://a:secret@host"])
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(BadRequest, match=r"^invalid admin URL: write it as http://host:port$"):
        AdminClient(url)


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_a_request_that_may_have_been_carried_out_is_not_sent_again(method):
    with scripted_http(HANG_UP, (200, "again")) as server, pytest.raises(AdminError, match="no whole HTTP answer"):
        AdminClient(server.url).request(method, "/tenants/x")
    assert len(server.requests) == 1


async def test_it_works_beside_a_running_event_loop():
    with scripted_http((200, 1)) as server:
        assert AdminClient(server.url).get("/tenants") == 1


def test_it_works_before_and_after_a_fork():
    script = """if True:
        import os, sys
        from turnout.client.admin import AdminClient
        admin = AdminClient(sys.argv[1])
        admin.get("/tenants")
        if not os.fork():
            os._exit(admin.get("/tenants"))
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    with scripted_http((200, 0), (200, 7)) as server:
        assert subprocess.run([sys.executable, "-c", script, server.url], check=False, timeout=60).returncode == 7


def test_a_long_header_line_is_taken():
    with scripted_http((200, b"", {"X-Pulsar-PROPERTY": "a" * 60_000})) as server:
        assert len(AdminClient(server.url).exchange("GET", "/peek")[0]["x-pulsar-property"]) == 60_000


def test_a_proxys_password_stays_out_of_errors(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "http://user:secret@127.0.0.1:x")
    with pytest.raises(AdminError) as failure:
        AdminClient("http://broker.invalid:1").get("/tenants")
    assert "secret" not in str(failure.value)
