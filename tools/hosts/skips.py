"""A pytest plugin that skips the tests that a host cannot run, each with its reason.

`--skips` names a TOML file. Each key is a reason, and its value lists how the names of those tests
begin, without `tests/`. A file or folder that is listed whole is never imported.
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
    reasons, name = node.config.stash[REASONS], node.nodeid + "/"
    return next((reasons[start] for start in reasons if name.startswith(start)), None)


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector):
    if reason := reason_for(collector):
        place = str(collector.path), 1, reason
        return pytest.CollectReport(collector.nodeid, "skipped", place, [])
    return None


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := reason_for(item):
            item.add_marker(pytest.mark.skip(reason))
