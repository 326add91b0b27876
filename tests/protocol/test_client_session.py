import pytest

from turnout.protocol.client_session import (
    MAX_REDIRECTS,
    ClientSession,
    Closed,
    LoginRefused,
    LookupStep,
    Migrated,
    Refusal,
    Reply,
    TopicLookup,
    Transmit,
)
from turnout.protocol.frames import FrameParser, encode
from turnout.protocol.pb import wire_pb2 as wire

CONNECTED = wire.Connected(server_version="Pulsar")
BOTH = {"url": "pulsar://b:6650", "url_tls": "pulsar+ssl://b:6651"}


def command_in(frame):
    [(command, _)] = FrameParser(2**20).feed(frame)
    return command


def events(session, **command):
    return list(session.receive(encode(**command)))


def connected(is_tls=False, read_proof=lambda: b"t"):
    session = ClientSession("token", read_proof, is_tls)
    assert events(session, connected=CONNECTED) == [CONNECTED]
    return session


def test_connect_says_who_the_client_is_and_which_broker_it_wants():
    session = ClientSession("token", lambda: b"t", False)
    sent = command_in(session.connect("v1", wire.Features(auth_refresh=True), "b:6650")).connect
    assert (sent.client_version, sent.auth_method, sent.auth_data) == ("v1", "token", b"t")
    assert (sent.proxy_to_broker_url, sent.features.auth_refresh) == ("b:6650", True)


def test_frames_may_come_a_byte_at_a_time():
    session, data = ClientSession("none", bytes, False), encode(connected=CONNECTED) + encode(ping=wire.Empty())
    seen = [event for at in range(len(data)) for event in session.receive(data[at : at + 1])]
    assert seen == [CONNECTED, Transmit(encode(pong=wire.Empty()))]


def test_each_challenge_is_answered_with_the_token_of_the_moment():
    session = connected(read_proof=iter([b"first", b"renewed"]).__next__)
    for token in (b"first", b"renewed"):
        [answer] = events(session, auth_challenge=wire.AuthChallenge())
        assert command_in(answer.frame).auth_response.proof == wire.AuthProof(method="token", data=token)


def test_an_error_refuses_the_login_if_it_comes_first_or_is_about_authentication():
    busy, expired = (wire.Error(request_id=1, code=c, reason="no") for c in (wire.PRODUCER_BUSY, wire.AUTHENTICATION))
    assert events(ClientSession("none", bytes, False), error=busy) == [LoginRefused(wire.PRODUCER_BUSY, "no")]
    assert events(connected(), error=expired) == [LoginRefused(wire.AUTHENTICATION, "no")]
    assert events(connected(), error=busy) == [Refusal(1, wire.PRODUCER_BUSY, "no")]


def test_answers_name_their_requests_in_any_order():
    session = connected()
    (first, frame), (second, _) = (session.request(lookup=wire.Lookup(topic="t")) for _ in range(2))
    assert command_in(frame).lookup.request_id == first != second
    for request_id in (second, first):
        answer = wire.LookupResponse(request_id=request_id, **BOTH)
        assert events(session, lookup_response=answer) == [Reply(request_id, answer)]


@pytest.mark.parametrize(
    "response",
    [
        {"lookup_response": wire.LookupResponse(request_id=7, answer=wire.LookupResponse.FAILED)},
        {"partitions_response": wire.PartitionsResponse(request_id=7, failed=True)},
        {"add_schema_response": wire.AddSchemaResponse(request_id=7, code=wire.UNKNOWN)},
        {"ack_response": wire.AckResponse(request_id=7, consumer_id=1, reason="")},
    ],
)
def test_a_response_that_holds_an_error_is_a_refusal(response):
    assert events(connected(), **response) == [Refusal(7, wire.UNKNOWN, "")]


def test_receipts_are_passed_on_and_what_needs_nothing_is_not():
    session, receipt = connected(), wire.SendReceipt(producer_id=1, sequence_id=5)
    assert events(session, send_receipt=receipt) == [receipt]
    assert events(session, pong=wire.Empty()) == events(session, connected=CONNECTED) == []
    assert session.interpret(wire.Command(type=9999)) is None


def test_a_connection_with_tls_is_never_sent_to_a_plain_port():
    close = wire.Close(id=3, request_id=0, assigned_url=BOTH["url"])
    moved = wire.TopicMigrated(id=3, is_consumer=True, url=BOTH["url"])
    assert events(connected(), close_producer=close) == [Closed(3, False, BOTH["url"])]
    assert events(connected(), topic_migrated=moved) == [Migrated(3, True, BOTH["url"], "")]
    assert events(connected(is_tls=True), close_consumer=close) == [Closed(3, True, "")]
    assert events(connected(is_tls=True), topic_migrated=moved) == [Migrated(3, True, "", "")]
    assert TopicLookup("t", "pulsar+ssl://a", True).follow(wire.LookupResponse(url=BOTH["url"])).url == ""


def test_another_protocol_is_an_error():
    session = ClientSession("none", bytes, False)
    assert list(session.receive(b"HTTP/1.1 400 Bad Request\r\n")) == []
    assert session.error


def test_a_lookup_follows_a_redirect_and_then_goes_through_the_proxy():
    lookup = TopicLookup("t", "pulsar://proxy", False, "outside")
    requests = lookup.requests()
    assert next(requests) == wire.Lookup(topic="t", authoritative=False, listener="outside")
    assert lookup.follow(wire.LookupResponse(authoritative=True, **BOTH)) == LookupStep(BOTH["url"], None, False)
    assert next(requests).authoritative
    owner = wire.LookupResponse(answer=wire.LookupResponse.CONNECT, through_service_url=True, **BOTH)
    assert lookup.follow(owner) == LookupStep(BOTH["url"], "pulsar://proxy", True)
    assert len(list(requests)) == MAX_REDIRECTS - 2
