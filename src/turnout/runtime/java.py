"""Where Java is, and whether it can start Spark. Run as a program, it prints why not, for `make run`."""

import os
import re
import shutil
import subprocess
from typing import Final

_OLDEST: Final = 17
_NEEDS: Final = f"Spark needs Java {_OLDEST} or newer"


def find_java() -> str | None:
    """Looks where Spark does: in JAVA_HOME if that is set, and else on PATH."""
    home = os.environ.get("JAVA_HOME")
    return shutil.which(os.path.join(home, "bin", "java") if home else "java")


def why_java_is_unfit() -> str | None:
    """Blocks while it asks Java for its version."""
    if not (java := find_java()):
        return f"{_NEEDS}, and {'JAVA_HOME holds none' if os.environ.get('JAVA_HOME') else 'none is on PATH'}"
    try:
        # In a session of its own, which a SIGHUP for the broker's process group does not reach.
        said = subprocess.run(
            [java, "-version"], capture_output=True, text=True, timeout=60, check=False, start_new_session=True
        ).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{_NEEDS}, and {java} does not run: {error}"
    if not (version := re.search(r'version "(\d+)', said)) or int(version[1]) < _OLDEST:
        return f"{_NEEDS}, and {java} is older or broken"
    return None


def why_spark_cannot_start(master: str) -> str | None:
    if master.startswith("sc://") or not (why := why_java_is_unfit()):  # Spark Connect runs its JVM elsewhere.
        return None
    if os.environ.get("JAVA_HOME"):
        return f"{why}. Point JAVA_HOME at such a Java, or unset it"
    return f"{why}. Install it (on Debian or Ubuntu: apt-get install default-jre-headless)"


if __name__ == "__main__":
    print(why_java_is_unfit() or "")
