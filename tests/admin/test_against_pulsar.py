"""One script of admin calls goes to Apache Pulsar and to Turnout. The manual lists exactly where the answers differ."""

import re
from fnmatch import fnmatchcase

import pytest

from tests.admin.script import CLUSTER, play
from tests.auth.vault import ROOT, Vault, assert_quiet
from tests.docs.pages import ROOT as REPOSITORY
from tests.jvm.pulsar import PulsarBroker
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def answers(shared_zookeeper, shared_bookies, tmp_path_factory):
    """Pairs of Pulsar's and Turnout's."""
    vault, url = Vault(tmp_path_factory.mktemp("vault")), shared_zookeeper.start().fresh_url()
    pulsar = PulsarBroker(
        tmp_path_factory.mktemp("pulsar"), url, shared_bookies.start().uri, CLUSTER, vault.tokens_for_pulsar
    )
    pulsar.token = vault.token(ROOT)
    with pulsar:
        theirs = play(pulsar.service_url, pulsar.admin_url, vault)
    with standalone(settings=vault.tokens | {"clusterName": CLUSTER}) as cluster:
        ours = play(cluster.service_url, cluster.admin_url, vault)
        assert_quiet(cluster)
    return list(zip(theirs, ours, strict=True))


def rows_under(heading):
    """Of each cell, what is in backticks, or else its numbers."""
    section = (
        (REPOSITORY / "docs" / "compatibility.md").read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    )
    for row in [line for line in section.splitlines() if line.startswith("|")][2:]:
        yield [re.findall(r"`([^`]+)`", cell) or re.findall(r"\d{3}", cell) for cell in row.split("|")[1:4]]


def compare(differences, listed):
    """Both are tuples, the listed ones of patterns. Returns what is not listed, and what is listed for nothing."""
    explained = {
        (difference, entry)
        for difference in differences
        for entry in listed
        if all(map(fnmatchcase, difference, entry))
    }
    return sorted(differences - {each for each, _ in explained}), sorted(listed - {each for _, each in explained})


def test_status_codes_agree_or_the_manual_says_how_they_differ(answers):
    differences = {(a.call, str(a.status), str(b.status)) for a, b in answers if a.status != b.status}
    listed = {(call, *theirs, *ours) for calls, theirs, ours in rows_under("Status codes") for call in calls}
    assert compare(differences, listed) == ([], [])


def test_json_keys_agree_or_the_manual_says_how_they_differ(answers):
    differences = {
        (a.call, key.rpartition(".")[2], "Pulsar" if key in a.keys else "Turnout")
        for a, b in answers
        if a.status == b.status
        for key in set(a.keys) ^ set(b.keys)
    }
    listed = {
        (call, key, side)
        for [call], theirs, ours in rows_under("JSON keys")
        for side, keys in (("Pulsar", theirs), ("Turnout", ours))
        for key in keys
    }
    assert compare(differences, listed) == ([], [])
