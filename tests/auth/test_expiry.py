"""A token runs out while its connection is open."""

import pytest

from tests.support.credentials import ROOT, assert_quiet
from tests.support.messaging import receive, texts
from tests.support.secure_peer import last_words, log_in
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone, wait_until

pytestmark = pytest.mark.slow

SHORT_S = 3
RENEWS = {"features": wire.Features(auth_refresh=True)}


def answer(peer, token):
    peer.write(encode(auth_response=wire.AuthResponse(proof=wire.AuthProof(method="token", data=token.encode()))))


def test_only_a_fresh_token_of_the_same_role_keeps_a_connection(cluster, vault, topic):
    url, short = cluster.brokers[0].service_url, vault.login("writer", SHORT_S)
    with (
        log_in(url, short, **RENEWS) as renewing,
        log_in(url, short, **RENEWS) as repeating,
        log_in(url, short, **RENEWS) as climbing,
        log_in(url, short) as unable,
    ):
        assert "expired" in last_words(unable)
        for peer in (renewing, repeating, climbing):
            assert peer.expect("auth_challenge").challenge.data == b"PulsarAuthRefresh"
        answer(repeating, short.proof().decode())
        assert "expired" in last_words(repeating)
        answer(climbing, vault.token(ROOT))
        assert "another role" in last_words(climbing)

        renewing.write(renewing.request("partitions", topic=topic))
        assert renewing.take_all() == []  # The request waits: pongs come, and its answer does not.
        answer(renewing, vault.token("writer"))
        assert not renewing.expect("partitions_response").failed


def test_the_official_client_renews_without_reconnecting_and_a_silent_one_is_dropped(vault):
    def connections():
        stats = cluster.admin.get("/persistent/public/default/orders/stats")
        return [each["address"] for each in (*stats["publishers"], *stats["subscriptions"]["sub"]["consumers"])]

    with standalone(settings=vault.settings | {"authenticationRefreshCheckSeconds": 2}) as cluster:
        short = vault.login(ROOT, SHORT_S)
        client = cluster.client(credentials=short)
        consumer, producer = client.subscribe("orders", "sub"), client.create_producer("orders")
        with log_in(cluster.service_url, short, **RENEWS) as silent:
            vault.renew(short, ROOT)
            before = connections()
            silent.expect("auth_challenge")
            assert "expired" in last_words(silent)
        producer.send(b"later")
        assert texts(receive(consumer, 1)) == ["later"]
        assert wait_until(connections) == before
        assert_quiet(cluster)
