"""The current Spark jobs go on from the files that the release's jobs left."""

import json
import subprocess

import pytest

from tests.support.messaging import publish, stored
from tests.support.spark_processes import pipeline
from turnout.pipeline.audit.fingerprint_file import Fingerprint

MIRRORED = "acme/mirrored/orders"


def run(*arguments):
    ended = subprocess.run(pipeline(*arguments, "--json"), capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return json.loads(ended.stdout)


def mirror(unpacked, blue, green):
    ends = ("--source", blue.admin_url, "--target", green.admin_url)
    return run("mirror", *ends, "--scope", "acme/mirrored", "--checkpoint", unpacked.folder / "checkpoint")


def shop(unpacked):
    sent = unpacked.expected["messages"]
    return {f"persistent://{topic}": len(sent[topic]) for topic in sent if topic.startswith("acme/shop/")}


def test_a_mirror_knows_from_the_checkpoint_that_it_has_nothing_to_copy(unpacked):
    """With nothing to copy, the job starts no Spark."""
    saved = json.loads((unpacked.folder / "checkpoint" / "progress.json").read_text())
    with unpacked.running("green") as green, unpacked.running("blue") as blue:
        done = mirror(unpacked, blue, green)
    assert (done["entries"], done["topics"], done["subscription"]) == (0, 1, saved["state"]["done"]["subscription"])


@pytest.mark.jvm
@pytest.mark.soak
def test_a_mirror_copies_only_what_came_after_the_checkpoint(unpacked):
    with unpacked.running("green") as green, unpacked.running("blue") as blue:
        publish(blue.client(), MIRRORED, ["new"])
        assert mirror(unpacked, blue, green)["entries"] == 1
        before = [text for _, _, text in unpacked.expected["messages"][MIRRORED]]
        assert stored(green.client(), MIRRORED) == [*before, "new"]


def test_the_fingerprint_lists_its_topics(unpacked):
    manifest = Fingerprint(unpacked.folder / "fingerprint.zip").manifest
    assert (manifest.scope, {name for name, _ in manifest.logs}) == ("acme/shop", shop(unpacked).keys())


@pytest.mark.jvm
def test_an_audit_finds_every_message_of_the_fingerprint(unpacked):
    with unpacked.running("blue") as blue:
        report = run("audit", "--source", blue.admin_url, "--against", unpacked.folder / "fingerprint.zip")
    assert report["passed"]
    assert {each["topic"]: each["sourceMessages"] for each in report["topics"]} == shop(unpacked)
