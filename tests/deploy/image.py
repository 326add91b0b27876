"""What the Dockerfile says. No test has a container engine, so its instructions are read and followed here."""

import json
import os
import re
import shutil

from tests.docs.installs import BARE
from tests.docs.pages import ROOT
from tests.support.conda_forge import programs_of


def instructions(word):
    """The arguments of each instruction of that kind, in order."""
    return re.findall(rf"^{word} (.+)", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)


def command(arguments=None):
    """As a container runs it. `arguments` replace the image's own."""
    [entry_point], [default] = instructions("ENTRYPOINT"), instructions("CMD")
    return json.loads(entry_point) + (json.loads(default) if arguments is None else arguments)


def environment(programs):
    """That of a container, with `turnout` taken from the folder `programs`."""
    path = os.pathsep.join([str(programs), str(programs_of("tini", "0.19.0")), BARE["PATH"]])
    own = dict(pair.split("=", 1) for line in instructions("ENV") for pair in line.split())
    return BARE | own | {"PATH": path, "TINI_SUBREAPER": "1"}  # Here it is not process 1.


def copy_sources(folder):
    """Follows the first stage's COPY instructions below `folder`, with the files that .dockerignore lets through."""
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    ignored = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule.startswith("**/")))
    for line in instructions("COPY"):
        *sources, destination = line.split()
        if not line.startswith("--from"):
            for source in sources:
                assert f"!{source}" in rules, f".dockerignore keeps {source} from the build"
                (target := folder / destination.strip("/")).mkdir(parents=True, exist_ok=True)
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, target, ignore=ignored, dirs_exist_ok=True)
                else:
                    shutil.copy(ROOT / source, target)
