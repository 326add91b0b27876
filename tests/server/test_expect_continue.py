import socket

from turnout.net.urls import ADMIN_SCHEMES, parse_url
from turnout.testing import standalone


def test_a_caller_that_waits_to_send_its_body_is_told_to_go_on_only_for_a_route_that_exists():
    body = b'{"allowedClusters": ["standalone"]}'
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    with standalone() as cluster:
        _, host, port = parse_url(cluster.admin_url, ADMIN_SCHEMES)
        for path, first in (("/nowhere", b"404"), ("/admin/v2/tenants/acme", b"100")):
            with socket.create_connection((host, port), 30) as connection, connection.makefile("rb") as answer:
                connection.sendall(f"PUT {path} HTTP/1.1\r\n{headers}Expect: 100-continue\r\n\r\n".encode())
                assert answer.readline().split()[1] == first
                if first == b"100":
                    assert answer.readline() == b"\r\n"
                    connection.sendall(body)
                    assert answer.readline().split()[1] == b"204"
        assert "acme" in cluster.admin.get("/tenants")
