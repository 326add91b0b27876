"""Whether this machine can start Spark."""

import os
import re
import shutil
import subprocess
from typing import Final

_OLDEST: Final = 17


def why_spark_cannot_start(master: str) -> str | None:
    """Blocks while it asks Java for its version."""
    if master.startswith("sc://"):  # Spark Connect runs its JVM elsewhere.
        return None
    home = os.environ.get("JAVA_HOME")
    needs = f"Spark needs Java {_OLDEST} or newer"
    cure = "Install it (on Debian or Ubuntu: apt-get install default-jre-headless)"
    if not (java := shutil.which(os.path.join(home, "bin", "java") if home else "java")):
        return f"{needs}, and JAVA_HOME holds none" if home else f"{needs}, and none is on PATH. {cure}"
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60, check=False).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{needs}, and {java} does not run: {error}"
    if not (version := re.search(r'version "(\d+)', said)) or int(version[1]) < _OLDEST:
        return f"{needs}, and {java} is older or broken. {cure}"
    return None
