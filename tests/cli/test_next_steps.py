"""The last lines of a move's command tell how it ended, and suggest only what applies."""

import pytest

from tests.support.scripted_http import scripted_http
from turnout.cli import status_polling
from turnout.cli.groups import migrations
from turnout.cli.next_steps import after_migration, after_storage_move, after_takeover

MIGRATION = {"id": "m1", "mode": "carry", "scope": "acme", "target": "east", "lateClients": 1, "topicCount": 2}
STORAGE = {"phase": "ROLLBACK_WINDOW", "activeCluster": "ssd", "source": "hdd", "failedLedgers": []}


@pytest.mark.parametrize(
    ("status", "said", "not_said"),
    [
        ({"phase": "MOVE", "movedCount": 1}, "Moved so far: 1 of 2 topics", "complete"),
        ({"phase": "DONE", "movedCount": 2}, "complete, with 2 topics on east", "drain"),
        ({"phase": "DONE", "movedCount": 1}, "with 1 of 2 topics on east", "drain"),
        ({"phase": "DONE", "movedCount": 2, "mode": "drain"}, "stay on this cluster", "1 new clients"),
        ({"phase": "DONE", "movedCount": 0, "topicCount": 0}, "The migration is complete.", "Point"),
        ({"phase": "ROLLBACK", "movedCount": 0}, "The rollback continues", "Moved"),
        ({"phase": "ROLLED_BACK", "movedCount": 0}, "The rollback is complete", "0 of"),
        ({"phase": "CANCELLED", "movedCount": 0}, "none of its topics is on east", "rollback"),
        ({"phase": "CANCELLED", "movedCount": 1}, "migrations rollback m1", "none"),
        ({"phase": "CANCELLED", "movedCount": 0, "topics": [{"state": "moving"}]}, "stay on east", "none"),
    ],
)
def test_a_migration(status, said, not_said):
    text = " ".join(after_migration(MIGRATION | status))
    assert said in text
    assert not_said not in text


@pytest.mark.parametrize(
    ("status", "said", "not_said"),
    [
        ({"operation": "switch", "phase": "BUILD"}, "status --watch", "complete"),
        ({"operation": "switch"}, "evacuate --source hdd", "cleanup"),
        ({"operation": "switch", "failedLedgers": [{}]}, "failed ledgers", "complete"),
        ({"operation": "rollback"}, "cluster ssd again", "undo"),
        ({"operation": "evacuation", "cancelled": False}, "is complete", "cancelled"),
        ({"operation": "evacuation", "cancelled": True}, "still on the storage cluster hdd", "complete"),
        ({"operation": "evacuation", "cancelled": True, "phase": "PROMOTE"}, "cancellation continues", "evacuation"),
        ({"operation": "evacuation"}, "has ended", "complete"),  # An earlier release does not say if it was cancelled.
        ({"operation": "switch", "phase": "DONE"}, "Keep the storage cluster hdd running", "complete"),
        ({"operation": "repair", "phase": "DONE", "source": "ssd"}, "has finished", "unregister"),
    ],
)
def test_a_storage_move(status, said, not_said):
    text = " ".join(after_storage_move(STORAGE | status))
    assert said in text
    assert not_said not in text


@pytest.mark.parametrize(
    ("verb", "is_dry_run", "served_by", "blockers", "said"),
    [
        ("start", True, "pulsar", [], "Nothing blocks the takeover. To start it"),
        ("start", True, "pulsar", ["transactions"], ""),
        ("start", False, "moving", [], "The handover continues in the background"),
        ("start", False, "turnout", [], "Turnout serves 1 of 1 namespace. To undo that"),
        ("give-back", False, "pulsar", [], "Apache Pulsar serves 1 of 1 namespace."),
        ("status", False, "turnout", [], ""),
    ],
)
def test_a_takeover(verb, is_dry_run, served_by, blockers, said):
    status = {"joined": True, "namespaces": {"acme/shop": {"servedBy": served_by, "blockers": blockers}}}
    text = " ".join(after_takeover(status, verb, "acme", is_dry_run=is_dry_run))
    assert (text.startswith(said), bool(text)) == (True, bool(said))


def test_a_migration_that_waits_says_once_what_for(admin_at, monkeypatch):
    monkeypatch.setattr(status_polling, "POLL_S", 0)
    monkeypatch.setattr(migrations, "_EXPLAIN_AFTER_S", 0)
    topic = {"topic": "orders", "state": "moving", "waitingFor": ["subscription 'billing' to ack 1 entry"]}
    waiting = (200, MIGRATION | {"phase": "DRAIN", "waitingFor": "1 topic to drain", "topics": [topic]})
    forced = {"forcedSubscriptions": ["billing"]}
    with scripted_http(*[waiting] * 4, (200, MIGRATION | {"phase": "DONE", "movedCount": 2} | forced)) as server:
        result = admin_at(server.url).run("migrations status m1 --wait")
    headline, reason = result.stderr.splitlines()
    assert "It was forced not to wait for the subscription 'billing'." in result.stdout
    assert headline.endswith("waiting for 1 topic to drain")
    assert reason == "  orders is waiting for: subscription 'billing' to ack 1 entry"
