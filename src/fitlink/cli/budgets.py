"""The options `--diff` and `--budget`, which `fitlink size` and `fitlink stack` share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fitlink.reports.changes import Budget


def budget(text: str) -> Budget:
    from fitlink.plan.values import parse_size
    from fitlink.reports.changes import Budget

    name, _, limit = text.rpartition("=")
    digits, is_share = limit.removeprefix("+").removesuffix("%"), limit.endswith("%")
    amount = float(digits) if is_share else parse_size(digits)
    if not name or amount is None or not 0 <= amount < 1 << 64:
        raise argparse.ArgumentTypeError("expected NAME=LIMIT, such as flash=240K or RAM=90%")
    return Budget(name, amount, is_share, limit.startswith("+"))


def add_budget_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--diff", metavar="OLD", help="show what changed since a linked file or its JSON")
    add("--budget", type=budget, action="append", default=[], metavar="NAME=LIMIT")
    parser.set_defaults(refuse=parser.error)


def check_budget_options(arguments: argparse.Namespace) -> None:
    if not arguments.diff and any(each.is_growth for each in arguments.budget):
        arguments.refuse("a budget for growth needs --diff")
