"""The options `--diff` and `--budget`, which `fitlink size` and `fitlink stack` share."""

from __future__ import annotations

import argparse

from fitlink.diagnostics import LinkError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.reports.budgets import Budget


def budget(text: str) -> Budget:
    from fitlink.reports.budgets import parse_budget

    try:
        return parse_budget(text)
    except LinkError as failure:
        raise argparse.ArgumentTypeError(failure.diagnostics[0].message) from None


def add_budget_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--diff", metavar="OLD", help="show what changed since a linked file or its JSON")
    add("--budget", type=budget, action="append", default=[], metavar="NAME=LIMIT")
    parser.set_defaults(refuse=parser.error)


def check_budget_options(arguments: argparse.Namespace) -> None:
    if not arguments.diff and any(each.is_growth for each in arguments.budget):
        arguments.refuse("a budget for growth needs --diff")
