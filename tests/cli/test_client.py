"""`turnout client`, as a process of its own because the client library has one logger per process."""

import json
import signal
import socket
import subprocess
import sys

import pulsar
import pytest
from click.testing import CliRunner

from turnout.cli import main, terminal_text

ORDER = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "int"}]}


def command(cluster, *words):
    return [sys.executable, "-m", "turnout", "client", "--url", cluster.service_url, *map(str, words)]


def run(cluster, *words, status=0):
    done = subprocess.run(command(cluster, *words), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def test_what_is_produced_is_consumed_once_and_shown_as_text(cluster, tmp_path):
    (tmp_path / "body").write_bytes(b"\x1b[2J\xff\nend")
    flags = ["-m", "a,é", "-f", tmp_path / "body", "-n", 2, "-k", "k", "-p", "x=1"]
    assert run(cluster, "produce", "shown", *flags).stdout == "6 messages successfully produced\n"

    first = run(cluster, "consume", "shown", "-s", "sub", "-p", "earliest", "-n", 2)
    assert first.stdout == "".join(f"----- got message -----\nkey:[k], properties:[x=1], content:{c}\n" for c in "aé")
    assert first.stderr == "2 messages successfully consumed\n"
    assert run(cluster, "consume", "shown", "-s", "sub").stdout.endswith("content:\\u001b[2J\\xff\nend\n")


def test_consuming_without_end_stops_cleanly_on_ctrl_c(cluster):
    cluster.client().create_producer("endless-1").send(b"x")
    words = ["consume", "persistent://public/default/endless-.*", "--regex", "-s", "s", "-p", "Earliest", "-n", 0]
    with subprocess.Popen(command(cluster, *words, "-t", "Key_Shared"), stdout=subprocess.PIPE) as process:
        cluster.wait_until(lambda: cluster.admin.get("/persistent/public/default/endless-1/subscriptions"))
        stats = "/persistent/public/default/endless-1/stats"
        cluster.wait_until(lambda: cluster.admin.get(stats)["subscriptions"]["s"]["msgBacklog"] == 0)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().endswith(b"content:x\n")
    assert process.returncode == 0


def test_json_is_encoded_for_an_avro_schema(cluster):
    consumer = cluster.client().subscribe("typed", "sub", schema=pulsar.schema.AvroSchema(None, ORDER))
    run(cluster, "produce", "typed", "-vs", f"avro:{json.dumps(ORDER)}", "-m", '{"id": 7}')
    assert consumer.receive(30_000).value() == {"id": 7}


def test_a_large_message_needs_chunking(cluster, tmp_path):
    (tmp_path / "large").write_bytes(body := bytes(range(256)) * 24_000)
    consumer = cluster.client().subscribe("large", "sub")
    assert "Add --chunking" in run(cluster, "produce", "large", "-f", tmp_path / "large", status=1).stderr
    run(cluster, "produce", "large", "-f", tmp_path / "large", "-c")
    assert consumer.receive(30_000).data() == body


def test_a_refusal_is_one_line_with_the_broker_s_reason(cluster):
    [line] = run(cluster, "produce", "no/such/topic", "-m", "x", status=1).stderr.splitlines()
    assert "no/such does not exist" in line


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        (["produce", "t", "-m", "x"], 1, "nothing listens"),
        (["produce", "t"], 2, "--messages or --files"),
        (["produce", "t", "-m", "x", "-r", "nan"], 2, "messages a second"),
        (["produce", "t", "-m", '{"id": "x"}', "-vs", f"json:{json.dumps(ORDER)}"], 2, "does not fit"),
        (["produce", "t", "-m", "x", "-vs", "avro:{}"], 2, "not an Avro schema"),
        (["consume", "(", "--regex", "-s", "s"], 2, "TOPIC"),
    ],
)
def test_what_fails_before_connecting(words, status, error):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = CliRunner().invoke(main, ["client", "--url", f"pulsar://127.0.0.1:{closed.getsockname()[1]}", *words])
    [line] = result.stderr.splitlines()
    assert (result.exit_code, error in line) == (status, True), line


def test_a_hex_dump_shows_offsets_bytes_and_letters():
    assert terminal_text.content(b"A" * 16 + b"\x1b!", as_hex=True).splitlines()[2].split() == [
        "00000010",
        "1B",
        "21",
        ".!",
    ]
