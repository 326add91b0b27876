"""Each way of installing Turnout compiles the kernels, and one with no compiler still gives a broker that works."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest

from tests.docs.installs import BARE, FALLBACK_WARNING, LIGHT, build_wheel, copy_checkout, install
from tests.docs.pages import README, ROOT, blocks
from tests.docs.terminal import Terminal
from turnout.testing import standalone

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

COMPILED = f"turnout/kernels/compiled{sysconfig.get_config_var('EXT_SUFFIX')}"
NO_COMPILER = BARE | {"CC": "false"}


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def packaged(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def screen_after_one_message(folder, start, python, environment=BARE):
    """Starts a broker, and runs the README's client."""
    with contextlib.closing(Terminal(folder, environment)) as terminal:
        terminal.type(f"{start} &")
        terminal.type(f"{python} <<'END'\n{blocks(README, 'python')[0]}END")
        assert "b'hello'" in terminal.screen
        return terminal.screen


def screen_of(wheel, tmp_path):
    folder = install(wheel, tmp_path / "venv", borrowing=True)
    return screen_after_one_message(folder, "bin/turnout standalone", "bin/python")


def test_an_sdist_gives_every_source_file_and_the_compiled_kernels(checkout, tmp_path):
    sources = files_in(checkout / "src")
    subprocess.run([sys.executable, "-m", "build", "--sdist", "--no-isolation", checkout], env=BARE, check=True)
    [sdist] = (checkout / "dist").iterdir()
    wheel = build_wheel(sdist, tmp_path / "wheels")
    assert packaged(wheel) == {*sources, COMPILED}
    assert FALLBACK_WARNING not in screen_of(wheel, tmp_path)


@pytest.mark.soak
def test_a_git_url_gives_the_same(checkout, tmp_path):
    sources = files_in(checkout / "src")
    git = ["git", "-C", checkout, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Add everything"]):
        subprocess.run([*git, *command], env=BARE, check=True)
    wheel = build_wheel(f"git+{checkout.as_uri()}", tmp_path / "wheels")
    assert packaged(wheel) == {*sources, COMPILED}
    assert FALLBACK_WARNING not in screen_of(wheel, tmp_path)


def test_with_no_compiler_the_broker_runs_on_the_twins_and_nothing_of_an_earlier_build(checkout, tmp_path):
    sources = files_in(checkout / "src")
    library = f"build/lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"  # As setuptools names it.
    earlier = [f"{library}/turnout/removed.py", f"{library}/{COMPILED}", f"src/{COMPILED}"]
    for path in (checkout / name for name in [*earlier, "src/turnout.egg-info/SOURCES.txt"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"src/{COMPILED}\n")
    wheel = build_wheel(checkout, tmp_path / "wheels", NO_COMPILER)
    assert packaged(wheel) == sources
    assert screen_of(wheel, tmp_path).count(FALLBACK_WARNING) == 1


def test_the_light_distribution_has_the_same_files_and_says_what_it_cannot_run(checkout, tmp_path):
    """`make compat` installs it with its libraries and its compiled kernels, and runs it."""
    sources = files_in(checkout / "src")
    subprocess.run([sys.executable, "-m", "build", "--sdist", "--no-isolation", checkout / LIGHT], env=BARE, check=True)
    [sdist] = (checkout / LIGHT / "dist").iterdir()
    wheel = build_wheel(sdist, tmp_path / "wheels", NO_COMPILER)
    assert packaged(wheel) == sources
    folder = install(wheel, tmp_path / "venv", borrowing=True)

    def run(*arguments):
        done = subprocess.run(
            [folder / "bin/turnout", *arguments], env=BARE, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout + done.stderr

    status, listed = run("--help")
    assert (status, "audit, mirror, export, backup" in listed) == (0, True)
    status, said = run("standalone", "--data-dir", tmp_path)
    assert (status, said.partition(". ")[2]) == (1, "Install turnout, not only turnout-spark\n")
    with standalone() as cluster:
        cluster.client().create_producer("orders").send(b"one")
        status, said = run("pipeline", "audit", "--source", cluster.admin_url, "--save", tmp_path / "saved")
    assert (status, said.partition(". ")[0]) == (1, "Error: Python cannot find pyspark")


def test_the_light_distribution_asks_for_the_same_versions():
    full, light = (tomllib.loads((ROOT / name / "pyproject.toml").read_text()) for name in (".", LIGHT))
    assert set(light["project"]["dependencies"]) < set(full["project"]["dependencies"])
    assert light["project"]["requires-python"] == full["project"]["requires-python"]
    assert light["build-system"] == full["build-system"]


def test_make_installs_again_when_any_file_of_the_compiled_kernels_changes(checkout):
    def is_up_to_date(*changed):
        command = ["make", "--question", "-C", checkout, *(f"--what-if={name}" for name in changed), ".venv/.runtime"]
        return {0: True, 1: False}[subprocess.run(command, env=BARE, check=False).returncode]

    (checkout / ".venv/bin").mkdir(parents=True)
    for name in (".venv/bin/python", ".venv/.runtime"):
        (checkout / name).touch()
    kernels = [f"src/{name}" for name in files_in(checkout / "src") if name.endswith((".pyx", ".pxi", ".h"))]
    assert is_up_to_date()
    assert {os.path.splitext(name)[1] for name in kernels} == {".pyx", ".pxi", ".h"}
    assert [name for name in kernels if is_up_to_date(name)] == []


@pytest.mark.soak
@pytest.mark.jvm
def test_make_run_never_serves_with_a_build_of_older_kernels(checkout):
    def run(environment):
        checkout.with_suffix(".screen").unlink(missing_ok=True)
        return screen_after_one_message(checkout, "make run", ".venv/bin/python", environment)

    def change_a_kernel(line):
        with (checkout / "src/turnout/kernels/native/tables.pxi").open("a") as file:
            file.write(f"\n{line}\n")

    assert FALLBACK_WARNING not in run(BARE)
    change_a_kernel('print("The change was compiled.", flush=True)')
    assert "The change was compiled." in run(BARE)
    change_a_kernel("# This change cannot be compiled.")
    assert FALLBACK_WARNING in run(NO_COMPILER)
