"""The versions of Python on x86-64 Linux. Each build also serves one other end.

They are built with clang and without optimisation, which takes a seventh of the usual time.
"""

import shutil
import time
from os import utime
from pathlib import Path

import same_results
from workspace import (
    SOURCE,
    TRANSLATED,
    WORK,
    build_wheel,
    conda_python,
    copy_source,
    requirements,
    run,
    run_tests,
    smoke_test,
)

COMPILER = {"CC": "clang-22", "LDSHARED": "clang-22 -shared", "CFLAGS": "-O0 -w -DNDEBUG"}
TEST_TOOLS = ["hypothesis", "pytest", "pytest-xdist"]
# These depend on the insides of CPython, or on how it treats annotations.
VERSION_TESTS = [
    "api/test_api.py",
    "cli/test_startup.py",
    "plan/test_plan_files.py",
    "stack/test_hints.py",
]
HOST_TESTS = [
    "driver/test_large_links.py",
    "driver/test_threads.py",
    "pack/test_blocks.py",
    "passes/output/test_faults.py",
    "passes/output/test_pieces_of_work.py",
    "passes/output/test_user_files.py",
]
THREAD_TESTS = ["api/test_concurrency.py", "driver/test_threads.py", "jitlink/test_loading.py"]


class Python:
    """A version of Python, in an environment with all that building and testing need."""

    def __init__(self, release: str) -> None:
        self.home = WORK / f"python{release}"
        self.base = conda_python(self.home / "conda", release)
        self.commands = self.home / "venv/bin"
        self.python = self.commands / "python"
        if not self.python.exists():
            run(self.base, "-m", "venv", self.home / "venv")
        # For the newest versions, some of these have no wheel.
        self.pip_install(*requirements(), *TEST_TOOLS, CFLAGS="-O0", CXXFLAGS="-O0")

    def pip_install(self, *arguments: object, **variables: object) -> None:
        run(self.python, "-m", "pip", "install", "-q", *arguments, **variables)

    def install_wheel(self) -> Path:
        wheel = build_wheel(self.python, self.home, **self.compiler())
        self.pip_install("--no-deps", "--force-reinstall", wheel)
        smoke_test(self.commands)
        return wheel

    def compiler(self) -> dict[str, str]:
        """A third of the time would go on reading Python.h for each module."""
        [header] = self.home.glob("conda/include/python3.*/Python.h")
        compiled, flags = self.home / "Python.h.pch", COMPILER["CFLAGS"]
        run(
            COMPILER["CC"], *flags.split(), "-fPIC", "-fwrapv", "-xc-header", header, "-o", compiled
        )
        return COMPILER | {"CFLAGS": f"{flags} -DPY_SSIZE_T_CLEAN -include-pch {compiled}"}

    def jobs(self) -> tuple[list[Path], list[Path], Path]:
        return [self.commands / "ld.fitlink"], [self.commands / "fitlink"], self.home / "results"

    def test(self, files: list[str], *options: str) -> None:
        tests = [f"tests/{name}" for name in files]
        run_tests(self.python, self.home / "source", *tests, *options)


def reference() -> None:
    """Python 3.11 makes the results with which all others are compared."""
    python = Python("3.11")
    python.install_wheel()
    same_results.record(*python.jobs())


def portable_from_git() -> None:
    """Python 3.12: `pip install` from a git URL, with only the system calls that macOS has."""
    python = Python("3.12")
    repository = _repository(python.home / "repository")
    install = "--no-deps", "--force-reinstall", "--no-cache-dir", f"git+{repository.as_uri()}"
    python.pip_install(*install, FITLINK_PORTABLE=1, **python.compiler())
    smoke_test(python.commands)
    same_results.compare(*python.jobs())
    copy_source(python.home / "source")
    python.pip_install("unicorn")  # The tests of packing import it.
    python.test(HOST_TESTS + VERSION_TESTS)


def _repository(folder: Path) -> Path:
    """Commit the checkout, with a link to C that Cython takes to be newer than any clone."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(SOURCE, folder)
    translated = (folder / TRANSLATED).rename(folder / "build/ahead")
    for file in translated.rglob("*.c"):
        utime(file, (time.time() + 3600,) * 2)
    (folder / TRANSLATED).symlink_to(translated)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in ("init -q", "add .", f"add -f {TRANSLATED}", "commit -q --no-gpg-sign -m Test"):
        run(*git, *words.split())
    return folder


def with_pipx() -> None:
    """Python 3.13, and `pipx install`."""
    python = Python("3.13")
    wheel, tools = python.install_wheel(), _empty(python.home / "pipx")
    python.pip_install("pipx")
    places = {"PIPX_HOME": tools, "PIPX_BIN_DIR": tools / "bin", "PIPX_MAN_DIR": tools / "man"}
    run(python.commands / "pipx", "install", "-q", "--python", python.base, wheel, **places)
    smoke_test(tools / "bin")
    python.test(VERSION_TESTS)


def with_uv() -> None:
    """Python 3.14, and `uv tool install`."""
    python = Python("3.14")
    wheel, tools = python.install_wheel(), _empty(python.home / "uv")
    python.pip_install("uv")
    places = {"UV_TOOL_DIR": tools / "tools", "UV_TOOL_BIN_DIR": tools / "bin"}
    run(python.commands / "uv", "tool", "install", "-q", "--python", python.base, wheel, **places)
    smoke_test(tools / "bin")
    python.test(VERSION_TESTS)


def free_threaded() -> None:
    """Python 3.14 without the GIL, and links in several threads."""
    python = Python("3.14t")
    python.install_wheel()
    same_results.compare(*python.jobs())
    python.test(THREAD_TESTS + VERSION_TESTS, "-k", "not llvmlite and not the_manual")


def newest() -> None:
    """Python 3.15."""
    python = Python("3.15")
    python.install_wheel()
    same_results.compare(*python.jobs())
    python.test(VERSION_TESTS)


def _empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder
