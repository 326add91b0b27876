import base64

import pulsar

from tests.support.messaging import numbers, publish, subscribe


def test_messages_are_shown_one_by_one_whatever_their_batch_and_codec(admin, cluster):
    subscribe(client := cluster.client(), "shown").close()
    ids = publish(client, "shown", numbers(6), batch=4, key=str, compression_type=pulsar.CompressionType.LZ4)
    client.create_producer("shown").send(b"\x1b[2J", properties={"from": "\x1b"})
    peeked = admin.json("topics peek-messages shown -s sub -n 99")
    assert [base64.b64decode(each["data"]) for each in peeked] == [*map(str.encode, numbers(6)), b"\x1b[2J"]
    assert (peeked[5]["messageId"], peeked[5]["key"]) == ("{}:{}:{}".format(*ids[5]), "5")
    assert admin.json(f"topics get-message-by-id shown -l {ids[5][0]} -e {ids[5][1]}") == peeked[4:6]
    assert admin("topics examine-messages shown")[2:4] == [
        "Property: from=\\u001b",
        "00000000 1B 5B 32 4A" + " " * 37 + ".[2J",
    ]
    assert admin("topics get-message-id shown -d 2020-01-01T00:00:00Z") == [f"{ids[0][0]}:0:-1"]
    assert "no subscription" in admin.fails("topics peek-messages shown -s other")

    assert admin.json("topics get-backlog-size shown") == admin.json("topics stats shown -etb")["storageSize"]
    admin(f"topics expire-messages shown -s sub -p {ids[0][0]}:0")
    assert admin.json("topics analyze-backlog shown -s sub")["messages"] == 3
    admin("topics compact shown")
    assert admin("topics compaction-status shown -w") == ["SUCCESS"]
    admin("topics truncate shown")
    assert admin.json("topics terminate shown")["entryId"] == -1


def test_properties(admin):
    admin("topics create labelled -m team=a")
    admin("topics create-partitioned-topic halves -p 2 -m team=a")
    for topic in ("labelled", "halves"):
        admin(f"topics update-properties {topic} -p tier=1,spare=x")
        admin(f"topics remove-properties {topic} -k spare")
        admin(f"topics unload {topic}")
        assert admin.json(f"topics get-properties {topic}") == {"team": "a", "tier": "1"}
    assert "reserved for the broker" in admin.fails("topics update-properties labelled -p pulsar.topic.epoch=0")
    assert len(admin.json("topics partitioned-terminate halves")) == 2

    admin("namespaces set-properties public/default -p a=1,b=2")
    admin("namespaces set-property public/default -k c/d -v 3")
    assert admin("namespaces remove-property public/default -k a") == ["1"]
    assert admin("namespaces get-property public/default -k c/d") == ["3"]
    admin("namespaces clear-properties public/default")
    assert admin.json("namespaces get-properties public/default") == {}


def test_a_non_persistent_topic_is_never_taken_for_its_namesake(admin):
    admin("topics create twin")
    admin("topics create non-persistent://public/default/twin")
    assert "no route" in admin.fails("topics truncate non-persistent://public/default/twin")
    admin("topics delete non-persistent://public/default/twin")
    assert "persistent://public/default/twin" in admin("topics list public/default")


def test_a_broker_shows_its_settings(admin):
    settings = admin.json("brokers get-runtime-config")
    assert (settings["clusterName"], settings["allowAutoTopicCreation"]) == ("standalone", "true")
    assert not {"tokenSecretKey", "brokerClientAuthenticationParameters"} & settings.keys()
    assert admin.json("brokers get-internal-config")["bookkeeperMetadataServiceUri"].startswith("file://")
    admin("brokers backlog-quota-check")
