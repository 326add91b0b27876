"""What health decides from given facts, and how it bounds its work. No broker runs."""

import asyncio
import shlex

import pytest

from tests.cli.parsing import parse
from tests.docs.pages import ROOT
from turnout.cluster.ledgers.listed_copy_changes import FailedRead
from turnout.cluster.ledgers.storage_registry import ActiveStorage, StorageCluster
from turnout.cluster.membership import BrokerInfo, BrokerRef
from turnout.errors import Unavailable
from turnout.health import broker_findings, storage_findings, verdicts
from turnout.health.census import Census
from turnout.health.findings import MAX_OF_ONE_KIND, FindingKind, HealthFinding, Severity, listed_for
from turnout.health.moves import of_migrations, of_storage, of_takeover
from turnout.health.moves.of_migrations import MigrationFacts
from turnout.health.records import ClusterRecords
from turnout.health.sampler import Overdue, Sampler
from turnout.health.survey import AskedBroker, Survey
from turnout.model.backup_calls import RestoreState, RestoreStatus
from turnout.model.ledger_address import LedgerAddress
from turnout.model.migration_types import RemoteCluster
from turnout.moves.backup.restore_record import RestoreRecord
from turnout.moves.migration.state import Migration, MigrationPhase, MigrationProgress
from turnout.moves.migration.target.incoming_migrations import IncomingMigration
from turnout.moves.step_failure import StepFailure
from turnout.moves.switch.state import SwitchOperation, SwitchPhase, SwitchRecord
from turnout.moves.switch.status import SwitchProgress
from turnout.runtime.tasks import Tasks
from turnout.takeover.status import NamespaceStatus, TakeoverStatus

NOW = 1_800_000_000_000
ACTIVE = ActiveStorage("ssd", 1, "default")
GREEN = RemoteCluster("1", "green", "http://green-1:8080,green-2:8080", "pulsar://green:6650")


def parsed(command):
    """The command's group and verb, once its flags and arguments have been accepted."""
    parse((words := shlex.split(command))[1:])
    return " ".join(words[2:4])


def finding(tenant, subject, cause="It is full."):
    return HealthFinding(Severity.CRITICAL, FindingKind.BACKLOG_QUOTA, subject, cause, "Empty it.", tenant=tenant)


def failing_since(first_ms):
    return StepFailure.after(StepFailure.after(None, "at first", first_ms), "the disk is on fire", NOW)


def test_the_manual_lists_every_kind_of_finding():
    page = (ROOT / "docs" / "how-to" / "health.md").read_text()
    assert [kind for kind in FindingKind if f"| `{kind}` |" not in page] == []


def test_many_findings_of_one_tenant_are_cut_short_and_hide_none_of_another():
    found = [*(finding("big", f"topic {number:03}") for number in range(50)), finding("small", "topic x")]
    omitted = {("backlog-quota", "big"): 1000}
    assert [each.subject for each in listed_for(None, found, omitted)[MAX_OF_ONE_KIND:]] == ["1,031 more like these"]
    assert listed_for({"small"}, found, omitted) == found[-1:]


def test_a_tenant_sees_no_topic_of_another_in_a_cause_and_nothing_of_the_cluster():
    mixed = finding("acme", "topic", "persistent://acme/a/b waits for persistent://rival/secret/plan")
    [seen] = listed_for({"acme"}, [mixed, finding(None, "storage")], {})
    assert seen.cause == "persistent://acme/a/b waits for another tenant's topic"


def test_a_cluster_without_a_leader_is_critical():
    [found] = broker_findings.of_brokers(Survey(now_ms=NOW, records=ClusterRecords(active=ACTIVE)))
    assert (found.kind, found.severity) == ("no-leader", "critical")


@pytest.mark.parametrize(
    ("fault", "said"),
    [(Overdue(11), "It has not answered for 11 s. It is"), ("b:8080 is closed", "b:8080 is closed. It")],
)
def test_a_broker_that_does_not_answer_has_its_fault_as_a_sentence(fault, said):
    asked = AskedBroker(BrokerInfo(BrokerRef("b:8080", "1"), "pulsar://b", "http://b"), fault=str(fault))
    [found] = broker_findings.of_brokers(Survey(now_ms=NOW, brokers=[asked]))
    assert found.cause.startswith(said)


def test_a_cluster_that_a_migration_needs_names_the_command_that_shows_that_migration():
    move = of_migrations.incoming(IncomingMigration("3f2a", GREEN, "acme", 1, 1, is_open=True), "here", None, None)
    [reason] = verdicts.of_other_cluster("green", 0, Survey(now_ms=NOW), [move]).reasons
    assert (parsed(reason.command), "status 3f2a`" in reason.cure) == ("migrations status", True)


def test_the_target_of_a_rolled_back_migration_shows_the_rollback_as_its_last_step():
    record = IncomingMigration("3f2a", GREEN, "acme", 1, 1, is_open=False, ended_in="ROLLED_BACK")
    steps = of_migrations.incoming(record, "here", None, None).steps
    assert [(each.name, each.state) for each in steps] == [("MOVE", "done"), ("ROLLBACK", "done")]


def test_storage_is_not_safe_to_turn_off_by_a_count_from_before_the_last_switch():
    records, old = ClusterRecords(active=ACTIVE), StorageCluster("default", "file:///old", "1")
    counts = (None, Census(("earlier",)), Census(records.placement))
    found = [verdicts.of_storage(old, Survey(now_ms=NOW, census=census), records).safe for census in counts]
    assert found == [False, False, True]


def test_a_cluster_is_not_safe_to_turn_off_by_a_stale_count_or_while_a_broker_says_nothing():
    def are_safe(**facts):
        survey = Survey(now_ms=NOW, census=Census(records.placement), **facts)
        return verdicts.of_this_cluster(survey, records, []).safe, verdicts.of_other_cluster("eu", 0, survey, []).safe

    records, peer = ClusterRecords(active=ACTIVE), BrokerInfo(BrokerRef("b:8080", "1"), "pulsar://b", "http://b")
    assert are_safe() == (True, True)
    assert are_safe(is_census_stale=True) == (False, True)
    assert are_safe(brokers=[AskedBroker(peer, fault="it is frozen")]) == (False, False)
    assert are_safe(brokers=[AskedBroker(peer)]) == (False, False)


@pytest.mark.parametrize("ended_in", [None, "DONE"])
def test_a_source_that_cannot_be_asked_is_safe_to_turn_off_only_if_it_has_said_that_it_is_done(ended_in):
    record = IncomingMigration("3f2a", GREEN, "acme", 1, 1, is_open=False, ended_in=ended_in)
    move = of_migrations.incoming(record, "here", None, "it is frozen")
    assert verdicts.of_other_cluster("green", 0, Survey(now_ms=NOW), [move]).safe == bool(ended_in)


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({}, "It can be turned off"),
        ({"incoming": [IncomingMigration("3f2a", GREEN, "acme", 1, 1, is_open=True)]}, "may bring more topics"),
        (
            {"incoming": [IncomingMigration("3f2a", RemoteCluster("9", "eu", "", ""), "acme", 1, 1, is_open=False)]},
            "First make sure that 'eu'",
        ),
        ({"restores": [RestoreRecord("s3://vault", "7", NOW, unfinished=("b",))]}, "has not created all"),
        ({"restores": [RestoreRecord("s3://vault", "7", NOW)]}, "It can be turned off"),
    ],
)
def test_storage_with_no_ledger_stays_on_while_a_carry_or_a_restore_may_bring_some(facts, said):
    records, storage = ClusterRecords(active=ACTIVE, **facts), StorageCluster("green-ssd", "file:///x", "7", True)
    assert said in verdicts.of_storage(storage, Survey(now_ms=NOW, census=Census(records.placement)), records).summary


@pytest.mark.parametrize(
    ("progress", "said"),
    [
        (SwitchProgress(changed_at_ms=NOW - 60_000), None),
        (SwitchProgress(changed_at_ms=NOW, failure=StepFailure.after(None, "once", NOW)), None),
        (SwitchProgress(changed_at_ms=NOW, failure=failing_since(NOW - 5000)), "keeps failing: the disk is on fire"),
        (SwitchProgress(changed_at_ms=NOW - 3_600_000), "no progress in BUILD for 60 minutes"),
    ],
)
def test_an_evacuation_waits_only_if_it_keeps_failing_or_stands_still(progress, said):
    switch = SwitchRecord(SwitchPhase.BUILD, 1, SwitchOperation.EVACUATION, "default", "ssd")
    records = ClusterRecords(active=ACTIVE, switch=switch, switch_progress=progress)
    found = of_storage.of_switch(Survey(now_ms=NOW), records).finding()
    assert (found and (said in found.cause, parsed(found.command))) == (said and (True, "bookie-clusters cancel"))


@pytest.mark.parametrize(("copied", "state"), [(0, "skipped"), (1, "done")])
def test_a_cancelled_evacuation_has_put_copies_to_use_only_if_it_made_some(copied, state):
    switch = SwitchRecord(SwitchPhase.ROLLBACK_WINDOW, 1, SwitchOperation.EVACUATION, "default", "ssd", cancelled=True)
    records = ClusterRecords(active=ACTIVE, switch=switch, switch_progress=SwitchProgress(ledgers_done=copied))
    steps = of_storage.of_switch(Survey(now_ms=NOW), records).steps
    assert [each.state for each in steps[:2]] == ["cancelled", state]


def test_a_step_that_has_stopped_failing_is_forgiven():
    assert [failing_since(NOW - 5000).persists(NOW + later_ms) for later_ms in (0, 60_000)] == [True, False]


def test_a_repair_that_has_failed_is_retried_by_hand():
    failed = {LedgerAddress("ssd", 4): FailedRead("persistent://a/b/c", "bad checksum", was_retried=True)}
    [found] = storage_findings.of_storage(
        Survey(now_ms=NOW, records=ClusterRecords(active=ACTIVE, failed_reads=failed))
    )
    assert (found.kind, parsed(found.command)) == ("repair-failed", "bookie-clusters retry")


@pytest.mark.parametrize(("still_ms", "is_reported"), [(1000, False), (20_000, True)])
def test_a_topic_that_cannot_move_holds_its_migration_up_with_the_reason(still_ms, is_reported):
    waits = {"persistent://a/b/c": ["it exists there already"]}
    facts = MigrationFacts(now_ms=NOW, progress=MigrationProgress("1 topic", waits, changed_at_ms=NOW - still_ms))
    found = of_migrations.outgoing(Migration(MigrationPhase.MOVE, "3f2a", target=GREEN), facts).finding()
    assert bool(found) == is_reported
    assert not found or ("it exists there already" in found.cause and parsed(found.command) == "migrations cancel")


@pytest.mark.parametrize(
    ("state", "verb"),
    [
        ("INTERRUPTED", "backups abandon-restore"),
        ("FAILED", "bookie-clusters retry"),
        ("COPYING", None),
        ("DONE", None),
    ],
)
def test_a_restore_needs_attention_when_it_is_interrupted_or_has_failed(state, verb):
    restore = RestoreStatus("s3://vault/east", "backups-1", ["b"], RestoreState(state), 2, 9, None, ["x"], NOW, None)
    found = of_storage.of_restore(restore, None).finding()
    assert (found and parsed(found.command)) == verb


@pytest.mark.parametrize(("is_wished", "verb"), [(True, "takeover give-back"), (False, None)])
def test_a_blocked_namespace_needs_attention_only_if_it_was_to_be_taken_over(is_wished, verb):
    namespaces = {"acme/shop": NamespaceStatus("pulsar", ["it uses transactions"], 4, 0, is_wished)}
    move = of_takeover.of_joining(TakeoverStatus(True, ["pulsar:8080"], namespaces))
    assert (move.finding() and parsed(move.finding().command), move.progress.done) == (verb, 0)


async def test_callers_share_one_fetch_that_hangs_and_get_its_value_once_it_ends():
    async def fetch():
        fetches.append(None)
        await released.wait()
        return len(fetches)

    fetches, released = [], asyncio.Event()
    sampler = Sampler(Tasks(), fetch)
    assert [type(await sampler.or_error(0.01)) for _ in range(3)] == [Overdue] * 3
    released.set()
    assert [await sampler.get(60), await sampler.get(60, rest=10**6), await sampler.get(60)] == [1, 1, 2]


async def test_a_failure_is_not_kept_and_does_not_bring_an_earlier_value_back():
    async def fetch():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    outcomes = ["first", Unavailable("away"), "second"]
    sampler = Sampler(Tasks(), fetch)
    found = [await sampler.get(60), await sampler.or_last(60), await sampler.get(60, rest=10**9)]
    assert found == ["first", "first", "second"]
