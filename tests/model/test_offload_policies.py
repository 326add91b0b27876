import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.config.settings import Settings
from turnout.errors import TurnoutError
from turnout.model import offload_policies
from turnout.model.offload_policies import BUCKET, DELETION_LAG_MS, KEY, THRESHOLD_BYTES, THRESHOLD_S
from turnout.model.policy_table import resolve, unenforced

NUMBERS = st.none() | st.integers(-1, 3)
SECRET = "hunter2"
WITH_SECRETS = {
    "s3ManagedLedgerOffloadCredentialId": SECRET,
    "s3ManagedLedgerOffloadCredentialSecret": SECRET,
    "s3ManagedLedgerOffloadRole": SECRET,
    "gcsManagedLedgerOffloadServiceAccountKeyFile": SECRET,
    "managedLedgerExtraConfigurations": {"key": SECRET},
    "managedLedgerOffloadServiceEndpoint": f"https://me:{SECRET}@store.example",
    "fileSystemURI": f"hdfs://store.example/cold?token={SECRET}",
}


@seeded
@given(NUMBERS, NUMBERS, NUMBERS, st.integers(-1, 3))
def test_a_threshold_comes_from_the_topic_the_namespace_its_older_field_or_the_broker(
    of_topic, of_namespace, older, of_broker
):
    levels = {KEY: {THRESHOLD_BYTES: of_topic}}, {KEY: {THRESHOLD_BYTES: of_namespace}, "offload_threshold": older}
    in_order = (of_topic, of_namespace, None if older == -1 else older, of_broker)
    policies = resolve(Settings(offload_threshold_bytes=of_broker), *levels)
    assert policies.offload_threshold_bytes == next(number for number in in_order if number is not None)


def test_each_field_is_inherited_by_itself_and_a_bucket_outranks_one_of_any_other_spelling():
    of_namespace = {KEY: {THRESHOLD_S: 60, BUCKET: "far"}, "offload_deletion_lag_ms": -1}
    of_topic = {KEY: {THRESHOLD_BYTES: 0, "gcsManagedLedgerOffloadBucket": "near"}}
    assert offload_policies.resolve(Settings(), of_topic, of_namespace) == (0, 60, -1, "near")
    assert offload_policies.resolve(Settings(), {}, of_namespace) == (-1, 60, -1, "far")
    assert offload_policies.resolve(Settings()) == (-1, -1, 4 * 3600 * 1000, "")
    assert unenforced(of_namespace) == []


@pytest.mark.parametrize("name", WITH_SECRETS)
def test_a_credential_is_refused_and_not_repeated(name):
    with pytest.raises(TurnoutError, match=f"Leave {name} out") as refused:
        offload_policies.parse({name: WITH_SECRETS[name]})
    assert SECRET not in str(refused.value)


def test_what_pulsar_has_stored_is_used_without_its_credentials_and_can_be_stored_again():
    odd = {"aFieldOfALaterPulsar": SECRET, "managedLedgerOffloadedReadPriority": "BOOKKEEPER_FIRST"}
    kept = {THRESHOLD_BYTES: 5, BUCKET: "cold"}
    stored = {KEY: WITH_SECRETS | odd | kept | {DELETION_LAG_MS: [1]}, "message_ttl_in_seconds": 9}
    assert resolve(Settings(), stored).offload_bucket == "cold"
    assert offload_policies.without_credentials(stored) == {KEY: kept, "message_ttl_in_seconds": 9}
    assert SECRET not in str(shown := offload_policies.shown(stored[KEY]))
    assert kept.items() <= offload_policies.parse(shown).items()
    assert resolve(Settings(), {KEY: "torn", "offload_threshold": "torn"}).offload_threshold_bytes == -1
