"""A pytest plugin that skips the tests that a host cannot run, each with its reason.

`--skips` names a TOML file. Each key is a reason, and its value lists how the names of those tests
begin, without `tests/`. A file that is listed whole is never imported.
"""

import tomllib
from pathlib import Path

import pytest

REASONS = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser):
    parser.addoption("--skips", type=Path, help="a table of tests to skip, and why")


def pytest_configure(config):
    table = tomllib.loads(config.getoption("skips").read_text("utf-8"))
    config.stash[REASONS] = {
        f"tests/{start}": reason for reason, starts in table.items() for start in starts
    }


def reason_for(node):
    reasons = node.config.stash[REASONS]
    return next((reasons[start] for start in reasons if node.nodeid.startswith(start)), None)


class SkippedFile(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.nodeid}: {reason_for(self)}")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makemodule(module_path, parent):
    module = yield
    return SkippedFile.from_parent(parent, path=module_path) if reason_for(module) else module


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := reason_for(item):
            item.add_marker(pytest.mark.skip(reason))
