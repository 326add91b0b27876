import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.errors import BadRequest
from turnout.model.archives import bucket_of, checked_url
from turnout.model.backups import id_in_backup
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.pb.stored_pb2 import CursorRecord


@pytest.mark.parametrize(
    ("url", "bucket"),
    [
        ("s3://vault", "vault"),
        ("s3://my.vault-1/east/day=1/", "my.vault-1"),
        ("gs://vault_2/east", "vault_2"),
        ("az://vault/east", "vault"),
        ("file:///mnt/cold%20store/", "file:///mnt/cold%20store"),
    ],
)
def test_a_url_loses_only_its_last_slash(url, bucket):
    assert (checked_url(url), bucket_of(checked_url(url))) == (url.rstrip("/"), bucket)


@pytest.mark.parametrize(
    "url",
    [
        *("", "s3://", "s3:///east", "/mnt/hunter2", "file://hunter2", "file:///", "https://hunter2.example/vault"),
        *("s3://key:hunter2@vault", "s3://vault/east?sig=hunter2", "s3://vault#hunter2", "s3://hunter2:9000/vault"),
        *("s3://vault/../hunter2", "s3://vault//hunter2", "s3://vault/hunter2\n", "s3://vault/" + "hunter2" * 100),
    ],
)
def test_a_url_that_is_refused_is_not_repeated(url):
    with pytest.raises(BadRequest) as refusal:
        checked_url(url)
    assert "hunter2" not in str(refusal.value)


def test_a_ledger_s_id_in_a_backup_never_changes():
    """Otherwise the first backup after an upgrade would copy everything again."""
    assert (
        id_in_backup("persistent://acme/shop/orders", "0123456789abcdef", "data", 12, 50_000, 2**30, 1)
        == 1494008522654578098
    )


ADDRESSES = st.builds(LedgerAddress, st.sampled_from(["default", "ssd", "cold"]), st.integers(0, 2))


@seeded
@given(st.lists(st.tuples(st.sampled_from(["promote", "fail", "clean"]), ADDRESSES), max_size=8))
def test_a_ledger_counts_as_offloaded_exactly_while_an_offload_s_copy_is_the_live_one(steps):
    copies, offloaded = LedgerCopies(LedgerAddress("default", 9)), None
    for time_ms, (step, address) in enumerate(steps, 1):
        if step == "promote" and address != copies.live:
            copies = copies.promote(address, time_ms if address.cluster == "cold" else 0)
            offloaded = address if address.cluster == "cold" else None
        elif step == "fail":
            copies = copies.after_failure(address)
            offloaded = offloaded if offloaded == copies.live else None
        elif step == "clean":
            copies = copies.only_live()
        assert bool(copies.offloaded_at_ms) == (offloaded is not None)
        # Else a repair would bring the ledger back, and the next offload would take it away again.
        assert not (offloaded and not copies.is_in_doubt and copies.needs_repair("default"))
        copies.stamp(9, (record := CursorRecord()).properties)
        assert LedgerCopies.read(9, record.properties, "default") == copies
