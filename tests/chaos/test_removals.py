"""The harness can fail: without any one of three safeguards it does, and shows what that safeguard prevents."""

import re
import shutil

import pytest

from tests.chaos.run import run_seed
from tests.chaos.world import needs_linux, with_failpoints

pytestmark = [pytest.mark.jvm, pytest.mark.soak, pytest.mark.timeout(900), needs_linux]


@pytest.mark.parametrize(
    ("safeguard", "symptom"),
    [
        ("fsync", r": lost: |is empty|has [\d,]+ entr(y|ies)|is damaged in the middle"),
        ("fencing", ": lost: "),
        ("rising-ids", ": (falling|changed) id: "),
    ],
)
def test_a_run_fails_without(spark, safeguard, symptom):
    with with_failpoints(without=safeguard):
        verdict = run_seed(2, 60, spark, patience_s=60)
    assert re.search(symptom, "\n".join(verdict.problems)), verdict
    assert "seed 2 FAILED" in str(verdict)
    assert "FAULT" in (verdict.kept_in / "timeline.txt").read_text()
    assert (verdict.kept_in / "us" / "broker-0" / "broker.log").stat().st_size
    shutil.rmtree(verdict.kept_in)
