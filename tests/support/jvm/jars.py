"""Gets jars through Maven on first use, and keeps them in the user's cache folder."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

POMS = Path(__file__).with_name("maven")
_ONLY_ON_FIRST_USE = {"proxy", "tools"}
"""`make test` has no use for these, so `make jars` does not fetch them."""
_ENSURE_INSTALLED = Path(__file__).parents[3] / "scripts" / "ensure-installed.sh"


class JarsMissing(Exception):
    pass


def cache_folder():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "turnout" / "jars"


def folder_of(name):
    """Returns the folder that holds the jars which `maven/<name>.xml` lists."""
    pom = POMS / f"{name}.xml"
    folder = cache_folder() / f"{name}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                _fetch(pom, folder)
    return folder


def _fetch(pom, folder):
    for tool in ("java", "maven"):
        if subprocess.run(["sh", _ENSURE_INSTALLED, tool, sys.executable, "--unattended"], check=False).returncode:
            raise JarsMissing(f"cannot fetch the {pom.stem} jars without {tool}. Run `make jars` to install it")
    print(f"Fetching the {pom.stem} jars into {folder} (allow a minute or two)", file=sys.stderr)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    shutil.copy(pom, partial / "pom.xml")
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
    maven = subprocess.run(["mvn", "-B", "-q", *goal], cwd=partial, capture_output=True, text=True, check=False)
    if maven.returncode:
        raise JarsMissing(f"Maven could not fetch what {pom} lists:\n{(maven.stdout + maven.stderr)[-3000:]}")
    (partial / "lib").rename(folder)
    shutil.rmtree(partial)


if __name__ == "__main__":
    try:
        for name in sys.argv[1:] or sorted({pom.stem for pom in POMS.glob("*.xml")} - _ONLY_ON_FIRST_USE):
            folder_of(name)
    except JarsMissing as error:
        sys.exit(str(error))
