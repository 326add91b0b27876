import json

import pytest

from turnout.errors import MetadataError, NewerFormat
from turnout.model import json_records


class Note(json_records.TurnoutRecord, frozen=True):
    text: str


def test_a_merge_keeps_keys_that_turnout_does_not_know():
    merged = json_records.merge(b'{"theirs": {"x": [1]}, "old": 1, "ours": 1}', {"ours": 2, "old": None})
    assert json.loads(merged) == {"theirs": {"x": [1]}, "ours": 2}


def test_a_newer_record_is_reported_as_such_even_if_its_shape_has_changed():
    with pytest.raises(NewerFormat, match="Upgrade Turnout"):
        json_records.decode(json.dumps({"format": json_records.FORMAT + 1, "text": []}).encode(), Note, "/note")


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b'{"format": 1}', b'{"text": "\xff"}'])
def test_a_damaged_record_is_named(data):
    with pytest.raises(MetadataError, match="/note is damaged"):
        json_records.decode(data, Note, "/note")
