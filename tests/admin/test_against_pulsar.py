"""One script of admin calls goes to Apache Pulsar and to Turnout. The manual lists exactly where the answers differ."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from tests.admin.client_errors import provoke
from tests.admin.script import CLUSTER, play
from tests.docs.pages import ROOT as REPOSITORY
from tests.support.credentials import ROOT, SampleCredentials, assert_quiet
from tests.support.jvm.pulsar import PulsarBroker
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.compat, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def outcomes(shared_zookeeper, shared_bookies, tmp_path_factory):
    """Pulsar's and Turnout's: the answers to the script, and the errors that clients got."""

    def ask(cluster):
        played = play(cluster.service_url, cluster.admin_url, vault)
        return played, provoke(cluster.service_url, vault.admin(cluster, ROOT), vault)

    vault, url = SampleCredentials(tmp_path_factory.mktemp("vault")), shared_zookeeper.start().fresh_url()
    pulsar = PulsarBroker(
        tmp_path_factory.mktemp("pulsar"), url, shared_bookies.start().uri, CLUSTER, vault.tokens_for_pulsar
    )
    pulsar.token = vault.token(ROOT)
    with pulsar:
        theirs = ask(pulsar)
    with standalone(settings=vault.tokens | {"clusterName": CLUSTER}) as cluster:
        ours = ask(cluster)
        assert_quiet(cluster)
    return theirs, ours


@pytest.fixture(scope="module")
def answers(outcomes):
    """Pairs of Pulsar's and Turnout's."""
    return list(zip(*(played for played, _ in outcomes), strict=True))


def rows_under(heading):
    """Of each cell, what is in backticks, or else its numbers."""
    section = (
        (REPOSITORY / "docs/reference/compatibility.md")
        .read_text()
        .partition(f"### {heading}\n")[2]
        .partition("\n#")[0]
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


def opening(reason):
    """Its first clause, up to six words, without the name of a Java exception."""
    clause = re.split(r"[.:,!](?: |$)|\n", re.sub(r"^(org\.apache\.\S+: )+", "", reason))[0]
    return " ".join(clause.split()[:6])


def reason_of(answer):
    """Empty where Pulsar gives none, or a page of its web server."""
    return (json.loads(answer.text).get("reason") or "") if answer.text.startswith("{") else ""


def test_reasons_begin_with_the_same_words_or_the_manual_says_how_they_differ(answers, outcomes):
    (_, theirs), (_, ours) = outcomes
    pairs = [(a.call, reason_of(a), reason_of(b)) for a, b in answers if a.status == b.status >= 400]
    pairs += [(mistake, theirs[mistake], ours[mistake]) for mistake in theirs]
    differences = {(where, opening(a)) for where, a, b in pairs if not b.startswith(opening(a))}
    listed = {(where, words) for places, [words], _ in rows_under("Opening words") for where in places}
    assert compare(differences, listed) == ([], [])
