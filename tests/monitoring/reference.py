"""What `docs/reference/metrics.md` says of each metric."""

import re
from functools import cache

from tests.docs.pages import ROOT

_ROW = re.compile(r"^\| (`.+?) \| (gauge|counter|histogram|summary) \|(.*?)\| \S.* \|$", re.MULTILINE)
_MAY_BE_MISSING = {"topic", "scope"}
"""Sums by namespace have no topic, and Prometheus drops the empty scope of a whole cluster's backup."""


@cache
def documented():
    """The type and the labels, by name."""
    rows = _ROW.findall((ROOT / "docs" / "reference" / "metrics.md").read_text())
    return {name: (kind, set(_quoted(labels))) for names, kind, labels in rows for name in _quoted(names)}


def family_of(sample):
    return sample if sample in documented() else re.sub(r"_(bucket|count|sum)$", "", sample)


def assert_documented(sample, labels):
    assert family_of(sample) in documented()
    listed = documented()[family_of(sample)][1] | {"cluster"}
    assert listed - _MAY_BE_MISSING <= set(labels) - {"le", "quantile"} <= listed, sample


def _quoted(cell):
    return re.findall(r"`(\w+)`", cell)
