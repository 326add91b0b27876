"""The raw client, with TLS and a login."""

from contextlib import closing
from urllib.parse import urlsplit

from tests.support.peer import Peer
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire


def knock(url, credentials, **fields):
    """Sends CONNECT, and leaves the answer unread."""
    peer = Peer(url, greet=False)
    if url.startswith("pulsar+ssl"):
        peer.socket = credentials.context().wrap_socket(peer.socket, server_hostname=urlsplit(url).hostname)
    fields = {"auth_method": credentials.method, "auth_data": credentials.proof()} | fields
    peer.write(encode(connect=wire.Connect(client_version="test", protocol_version=21, **fields)))
    return peer


def log_in(url, credentials, **fields):
    peer = knock(url, credentials, **fields)
    peer.connected = peer.expect("connected")
    return closing(peer)


def turned_away(url, credentials, **fields):
    """Returns the broker's reason, once it has hung up."""
    with closing(knock(url, credentials, **fields)) as peer:
        return last_words(peer)


def last_words(peer):
    error = peer.expect("error")
    assert error.code == wire.AUTHENTICATION
    assert peer.frame()[0] is None
    return error.reason


def code_of(peer, frame):
    """The error code in the answer to a request, or None."""
    peer.write(frame)
    _, answer = peer.reply()
    return answer.code if "code" in answer.DESCRIPTOR.fields_by_name and answer.HasField("code") else None
