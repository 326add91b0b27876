"""Programs from conda-forge, which are installed into the user's cache folder on first use."""

import fcntl
import shutil
import subprocess

from tests.support.jvm.jars import cache_folder


def programs_of(package, version):
    """The folder that holds the package's programs."""
    folder = cache_folder().with_name(f"{package}-{version}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            if not shutil.which("micromamba"):
                raise RuntimeError(f"The tests install {package} with micromamba, which is not on PATH. Install that")
            shutil.rmtree(folder, ignore_errors=True)
            create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", folder, f"{package}={version}"], check=True)
            (folder / "installed").touch()
    return folder / "bin"
