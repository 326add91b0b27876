"""Faults and breakpoints that are installed in real broker processes, so that the product holds no test hooks.

Each module here is one set, with a function `install`. `environment` returns the variables under which a broker loads
`sitecustomize.py`, which installs the sets that are named. The sets replace private attributes, so a rename in the
source must change them too.
"""

import json
import os
from pathlib import Path

_FOLDER = str(Path(__file__).parent)


def environment(**sets):
    """Takes each set's name with the argument of its `install`, and keeps the sets that are named already."""
    named = json.loads(os.environ.get("FAILPOINTS", "{}")) | sets
    path = dict.fromkeys([_FOLDER, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))])
    return {"FAILPOINTS": json.dumps(named, default=str), "PYTHONPATH": os.pathsep.join(path)}


def enable(monkeypatch, **sets):
    """For brokers that are started afterwards."""
    for name, value in environment(**sets).items():
        monkeypatch.setenv(name, value)
