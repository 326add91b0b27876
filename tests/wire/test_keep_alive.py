import pytest

from tests.support.messaging import publish, receive, subscribe, texts
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire

SETTINGS = {"keepAliveIntervalSeconds": 0.5}


@pytest.mark.slow
def test_a_silent_peer_is_pinged_then_dropped_and_one_that_answers_stays(cluster, client, connect, topic):
    idle = subscribe(client, topic, name="idle")
    mute, peer = connect(greet=False), connect().subscribe(topic)
    peer.expect("ping")
    peer.write(encode(pong=wire.Empty()))
    peer.expect("ping")
    assert peer.reply() == mute.reply() == (None, None)
    successor = subscribe(client, topic)
    publish(client, topic, ["hello"])
    assert texts(receive(idle, 1) + receive(successor, 1)) == ["hello", "hello"]
    assert cluster.client_log.reconnects == 0
