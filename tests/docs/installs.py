"""Turnout's wheel, installed in an empty virtual environment."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.docs.pages import ROOT

_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def install(folder, environment, *, borrowing):
    """With `borrowing`, the libraries that the wheel declares are linked from this environment, not downloaded."""
    wheels = folder.with_name("wheels")
    subprocess.run([*_PIP, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT], env=environment, check=True)
    venv.create(folder, symlinks=True)
    how = ["--no-deps", "--no-index"] if borrowing else ["--constraint", ROOT / "constraints.txt"]
    subprocess.run([*_PIP, "--python", folder, "install", *how, *wheels.iterdir()], env=environment, check=True)
    if borrowing:
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        [turnout] = metadata.distributions(name="turnout", path=[str(packages)])
        for library in _needed_by(turnout):
            for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(library.locate_file(name))


def _needed_by(distribution, extras=()):
    for wanted in map(Requirement, distribution.requires or ()):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield (library := metadata.distribution(wanted.name))
            yield from _needed_by(library, wanted.extras)
