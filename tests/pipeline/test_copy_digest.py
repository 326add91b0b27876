import hashlib
from array import array

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.kernels import core
from turnout.kernels.entry_range import EntryRange
from turnout.pipeline.copy.task import Digest
from turnout.storage.files import ledger_format


@seeded
@given(st.lists(st.lists(st.binary(max_size=20), min_size=1, max_size=5), max_size=5), st.integers(0, 25))
def test_a_digest_is_that_of_the_first_release_however_the_entries_lie_in_memory(appends, cut):
    """A copy that one release has verified may be checked again by the next."""
    token, entries, blocks = b"8 bytes.", [], b""
    for some in appends:
        blocks += ledger_format.encode(token, len(entries), some)
        entries += some
    stored, digest = EntryRange(blocks, core.scan_blocks(blocks, token, 0, 99)), Digest()
    digest.add(stored[:cut])
    digest.add(entries[cut:])
    expected = (hashlib.sha256(each).digest() for each in (b"".join(entries), array("Q", map(len, entries))))
    assert digest.value == b"".join(expected)
