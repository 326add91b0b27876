"""The same schemas go to Apache Pulsar and to Turnout under each strategy, and the verdicts must agree."""

from contextlib import closing

import pytest

from tests.clients.drivers import go_bytes_schema
from tests.schemas import cases
from tests.schemas.cases import Case, Given, described, pair, record
from tests.support.jvm.pulsar import PulsarBroker
from tests.support.peer import Peer
from turnout.client.admin import AdminClient

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def pulsar(shared_zookeeper, shared_bookies, tmp_path_factory):
    url, folder = shared_zookeeper.start().fresh_url(), tmp_path_factory.mktemp("pulsar")
    with PulsarBroker(folder, url, shared_bookies.start().uri, memory_mb=1024) as broker:
        cases.create_namespaces(broker)
        yield broker


@pytest.fixture(scope="module")
def turnout(cluster):
    cases.create_namespaces(cluster)
    return cluster


def test_the_recorded_verdicts_are_pulsar_s_and_turnout_s(pulsar, turnout, tmp_path):
    table = cases.verdict_table(pulsar, cases.quick_cases())
    (fresh := tmp_path / cases.RECORDED.name).write_text(cases.as_recorded(table))
    assert table == cases.recorded_table(), f"after a change of the cases, copy {fresh} to {cases.RECORDED}"
    assert cases.differences(table, cases.verdict_table(turnout, cases.quick_cases())) == []


def test_the_listed_pairs_agree_in_either_order_however_they_come(pulsar, turnout):
    chosen = []
    for name, schemas in cases.listed_pairs().items():
        chosen.append(Case(f"{name} uploaded", schemas, "upload"))
        chosen.append(Case(f"{name} reversed", schemas[::-1]))
        chosen.append(Case(f"{name} fixed", schemas, auto_update=False))
    assert cases.differences(cases.verdict_table(pulsar, chosen), cases.verdict_table(turnout, chosen)) == []


def test_generated_sequences_agree(pulsar, turnout):
    chosen = list(map(cases.generated_case, range(100, 250)))
    assert cases.differences(cases.verdict_table(pulsar, chosen), cases.verdict_table(turnout, chosen)) == []


def test_the_recorded_opening_words_are_pulsar_s(pulsar):
    assert cases.openings(cases.refusals(pulsar)) == cases.OPENING_WORDS


def test_turnout_differs_only_as_the_manual_says(pulsar, turnout):
    def verdicts(broker):
        found, plain, ill_typed = {}, described(record(("a", "int"))), described(record(("a", "int", "x")))
        with cases.asking(broker, "public/ALWAYS_INCOMPATIBLE/own") as ask:
            found["a consumer of the frozen schema"] = ask.produce(plain) + ask.consume(plain)
        with cases.asking(broker, "public/FULL/twice") as ask:
            found["a bad default twice"] = ask.produce(ill_typed) + ask.produce(ill_typed)
        with cases.asking(broker, "public/FULL/swapped") as ask:
            text, number = Given("STRING"), Given("INT32")
            found["swapped primitives"] = ask.produce(pair(text, number)) + ask.produce(pair(number, text))
        with cases.asking(broker, "public/FULL/raw") as ask, closing(Peer(broker.service_url)) as other:
            other.produce("persistent://public/FULL/raw")
            found["raw bytes with no schema"] = ask.consume(Given("NONE"))
        with cases.asking(broker, "public/FULL/empty") as ask:
            odd = described(record(namespace="my-shop"))
            found["invalid consumers of an empty topic"] = ask.consume(odd) + ask.consume(Given("AVRO", "{"))
        with cases.asking(broker, "public/FULL/external") as ask:
            found["EXTERNAL comes first"] = ask.produce(Given("EXTERNAL"))
        return found

    theirs, ours = verdicts(pulsar), verdicts(turnout)
    assert {name: (theirs[name], ours[name]) for name in theirs} == {
        "a consumer of the frozen schema": ("0-", "0+"),
        "a bad default twice": ("0-", "00"),
        "swapped primitives": ("00", "0-"),
        "raw bytes with no schema": ("-", "+"),
        "invalid consumers of an empty topic": ("++", "+-"),
        "EXTERNAL comes first": ("0", "-"),
    }


def test_deletion_and_metadata_answer_alike(pulsar, turnout):
    def answers(broker):
        admin, path, found = AdminClient(broker.admin_url), "/schemas/public/FULL/deleted", []

        def look():
            metadata = admin.get(f"{path}/metadata")
            entries = [metadata["info"], *metadata["index"]] if metadata else []
            found.append([(each["version"], each["entryId"], sorted(each)) for each in entries])

        for force in (True, False, True):
            look()
            found.append(admin.post(f"{path}/schema", {"type": "BYTES", "schema": "", "properties": {}}))
            found.append(admin.get(f"{path}/schema")["type"])
            found.append(admin.delete(f"{path}/schema", force=force))
        found.append(admin.delete(f"{path}/schema", force=True))
        return found

    assert answers(turnout) == answers(pulsar)


def test_messages_of_go_s_bytes_schema_can_be_decoded(pulsar, turnout):
    assert go_bytes_schema(turnout.service_url, "go") == go_bytes_schema(pulsar.service_url, "go") == "version 0: hello"
