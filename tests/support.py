"""What every test needs: tools, the command under test, and the optional reference data."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "LC_ALL": "C.UTF-8"}


def missing(what):
    """A missing tool skips the test on a developer's machine, and fails it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def need(tool):
    return shutil.which(tool) or missing(tool)


def shared(relative):
    """A path in the reference data beside the checkout, which not every machine has."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def run(*command, status=0, timeout=120, **options):
    """Run a program and require its exit status, unless `status` is None."""
    words = [os.fspath(word) for word in command]
    if "/" not in words[0]:
        need(words[0])
    options = {"env": ENVIRONMENT, "text": True, "errors": "backslashreplace", **options}
    result = subprocess.run(words, capture_output=True, timeout=timeout, **options)
    assert "Traceback (most recent call last)" not in result.stderr, result.stderr
    assert status in (None, result.returncode), f"{words}\n{result.stdout}{result.stderr}"
    return result


def command(*arguments, **options):
    """Run `fitlink ARGUMENTS`."""
    return run(sys.executable, "-m", "fitlink", *arguments, **options)
