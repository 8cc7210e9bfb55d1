"""A pytest plugin for an emulated host, where starting fitlink takes a second.

A test that would start it is skipped at that point, unless it is about the process, its files or
its threads. Those that call fitlink in their own process run, but for the property-based ones.
"""

import os
import sys

import pytest

MAY_START = (
    "api/",
    "cli/test_errors.py",
    "driver/test_large_links.py",
    "driver/test_threads.py",
    "jitlink/",
    "passes/output/test_faults.py",
    "passes/output/test_user_files.py",
    "targets/arm/test_aarch64.py",
)
REASON = "it starts fitlink, which takes a second in the emulator, and is not about the host"

may_start = True


def pytest_sessionstart():
    import linking

    linker_folder = linking.linker_folder
    linking.linker_folder = lambda: require_start() or linker_folder()
    sys.addaudithook(notice_python)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global may_start
    may_start = item.nodeid.removeprefix("tests/").startswith(MAY_START)
    if hasattr(getattr(item, "obj", None), "hypothesis"):
        pytest.skip("it is property-based, which is slow in the emulator")


def notice_python(event, details):
    if event == "subprocess.Popen" and sys.executable in " ".join(map(os.fsdecode, details[1])):
        require_start()


def require_start():
    if not may_start:
        pytest.skip(REASON)
