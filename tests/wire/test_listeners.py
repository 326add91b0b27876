import pytest

from tests.support.jvm.process import free_port
from tests.support.messaging import receive, subscribe, texts
from turnout.config.settings import Settings
from turnout.errors import BadSettings

PORT = free_port()
INSIDE, OUTSIDE = f"pulsar://127.0.0.1:{PORT}", f"pulsar://localhost:{PORT}"
SETTINGS = {
    "brokerServicePort": PORT,
    "advertisedListeners": f"out:{OUTSIDE}, in:{INSIDE}",
    "internalListenerName": "in",
}


def test_a_client_is_sent_to_the_address_that_it_names(cluster, connect, topic):
    for listener, url in ((None, INSIDE), ("in", INSIDE), ("out", OUTSIDE)):
        assert connect().ask("lookup", "lookup_response", topic=topic, listener=listener).url == url
        assert (
            cluster.admin.get(f"/lookup/v2/topic/persistent/public/default/{topic}", listenerName=listener)["brokerUrl"]
            == url
        )
    client = cluster.client(listener_name="out")
    consumer = subscribe(client, topic)
    client.create_producer(topic).send(b"from outside")
    assert texts(receive(consumer, 1)) == ["from outside"]


def test_a_move_makes_clients_look_up_their_own_address(cluster, connect, topic):
    (peer := connect()).produce(topic)
    cluster.admin.put("/namespaces/public/default/unload")
    assert not peer.expect("close_producer").HasField("assigned_url")


@pytest.mark.parametrize(
    ("listeners", "internal", "cause"),
    [
        (INSIDE, "", "name:pulsar"),
        (f"a:{INSIDE},a:{OUTSIDE}", "", "two addresses"),
        (f"a:{INSIDE}", "b", "does not list"),
    ],
    ids=["no name", "one name twice", "unknown internal name"],
)
def test_a_bad_list_stops_the_start(listeners, internal, cause):
    with pytest.raises(BadSettings, match=cause):
        Settings(advertised_listeners=listeners, internal_listener=internal)
