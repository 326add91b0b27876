import pytest

from tests.support import official_client

pytestmark = pytest.mark.jvm


def test_apache_pulsar_stores_a_message_on_the_shared_bookies(apache_pulsar):
    client = official_client.connect(apache_pulsar.start().service_url)
    try:
        consumer = client.subscribe("orders", "billing")
        client.create_producer("orders").send(b"first")
        assert consumer.receive(60_000).data() == b"first"
    finally:
        client.close()
