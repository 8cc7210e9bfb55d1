"""What the steps share: their folders, Pythons from conda-forge, and one translation into C."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
WORK = PROJECT / "build/hosts"
SOURCE = WORK / "source"  # A copy of the checkout, so that editing it disturbs no step.
TRANSLATED = "build/cython"


def run(*command: object, cwd: Path | None = None, **variables: object) -> None:
    """Run a command that must succeed, with some more variables in its environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run(list(map(str, command)), cwd=cwd, env=environment, check=True)


def path_with(*folders: Path) -> str:
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def requirements() -> list[str]:
    """What building and running need. Another version of Cython would translate again."""
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))
    needed = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    return [*needed, f"cython=={version('cython')}"]


def conda_python(prefix: Path, release: str, *options: str) -> Path:
    """Install a Python such as 3.12, or 3.14t for a free-threaded one, unless it is there."""
    if not (prefix / "bin/python").exists():
        build = f"*_cp{release.replace('.', '')}"
        wanted = f"python={release.removesuffix('t')}", f"python_abi=*={build}"
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix, *options, *wanted)
    return prefix / "bin/python"


def translate() -> None:
    """Copy the checkout and run Cython on it. The C is the same for every host."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=PROJECT, text=True).split("\0")
    _empty_but_for_objects(SOURCE)
    for name in names:
        if (PROJECT / name).is_file():
            (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(PROJECT / name, SOURCE / name)
    run(sys.executable, "setup.py", "--quiet", "--name", cwd=SOURCE)


def copy_source(folder: Path) -> Path:
    """Make a folder to build in. Objects from an earlier run stay, so that it need not repeat."""
    _empty_but_for_objects(folder)
    ignore = shutil.ignore_patterns("build")
    shutil.copytree(SOURCE, folder, ignore=ignore, dirs_exist_ok=True)
    copy_translation(folder)
    return folder


def copy_translation(folder: Path) -> None:
    """Call this once Cython is installed: it keeps only C that is newer than its own files."""
    for file in (SOURCE / TRANSLATED).rglob("*.c"):
        copy = folder / file.relative_to(SOURCE)
        if not copy.exists() or copy.stat().st_mtime < file.stat().st_mtime:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def _empty_but_for_objects(folder: Path) -> None:
    for entry in [*folder.glob("*"), *folder.glob("build/lib.*")]:
        if entry.name != "build":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def build_wheel(python: Path, home: Path, **variables: object) -> Path:
    """Call the build backend itself, since pip would run `setup.py` twice."""
    source, wheels = copy_source(home / "source"), home / "dist"
    shutil.rmtree(wheels, ignore_errors=True)
    call = f"backend.build_wheel({str(wheels)!r}, {{'quiet': 'true'}})"
    run(python, "-c", f"import setuptools.build_meta as backend; {call}", cwd=source, **variables)
    [wheel] = wheels.glob("*.whl")
    return wheel


def smoke_test(commands: Path) -> None:
    for name in ("fitlink", "ld.fitlink"):  # Or the test would find others further along PATH.
        assert (commands / name).exists(), f"{commands} has no {name}"
    run(sys.executable, SOURCE / "tools/smoke-test", PATH=path_with(commands))


def run_tests(python: Path, source: Path, *arguments: object, **variables: object) -> None:
    """Run pytest in a copy of the checkout, with the library and bundle that were installed."""
    [installed] = python.parents[1].glob("lib/python3.*/site-packages/fitlink")
    for file in (*installed.glob("compiled.*.so"), *installed.glob("startup.*.bin")):
        shutil.copy(file, source / "src/fitlink")
    options = "-q", "-n2", "-rfEs", "--tb=short", f"--basetemp={source / 'build/tests'}"
    run(python, "-m", "pytest", *options, *arguments, cwd=source, **variables)
    shutil.rmtree(source / "build/tests")
