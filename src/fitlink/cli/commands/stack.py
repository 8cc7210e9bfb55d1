"""Bound the stack of a linked program, or of objects.

For reset, each handler, each task and each --entry, this prints the bound, the deepest chain of
calls and what was assumed. Where there is no bound, it prints the plan lines that would give one.
Objects and archives are linked in memory first.
The exit status is 1 if the plan gives the stack a size or a max that the bound does not meet.

A budget is for an entry, or for the main stack as `total`. It too can make the exit status 1:
  --budget total=2K    --budget sensor_task=90%    --diff old.json --budget total=+64
"""

from __future__ import annotations

import argparse
import gc
from typing import TYPE_CHECKING

import fitlink
from fitlink.cli.budgets import add_budget_options, check_budget_options
from fitlink.diagnostics import Diagnostic, LinkError

if TYPE_CHECKING:
    from fitlink.model.parts import Part
    from fitlink.plan import Plan
    from fitlink.stack.report import StackReport


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a linked ELF file, or objects and archives")
    purpose = "also bound this function, such as a task; may be repeated"
    add("--entry", action="append", default=[], metavar="NAME", help=purpose)
    add("--plan", help="facts that the code cannot show")
    add("-T", "--script", help="the linker script for the objects")
    add("--json", action="store_true", help="print JSON")
    add_budget_options(parser)


def run(arguments: argparse.Namespace) -> int:
    check_budget_options(arguments)
    gc.disable()  # Nearly all that the analysis makes is kept to the end.
    from fitlink.api.stack_inputs import measure_files
    from fitlink.stack.analysis import check_limits

    plan = fitlink.load_plan(arguments.plan) if arguments.plan else None
    report = measure_files(arguments.files, arguments.entry, plan, arguments.script)
    parts, problems = _compare(report, plan, arguments)
    if arguments.json:
        import json

        print(json.dumps(report.to_json() | {part.key: part.data for part in parts}, indent=2))
    else:
        print(report)
        _print_parts(parts)
    if problems:
        raise LinkError(*problems)
    if plan and plan.stack and (plan.stack.size, plan.stack.max) != (None, None):
        check_limits(report, plan)
    return 0


def _compare(
    report: StackReport, plan: Plan | None, arguments: argparse.Namespace
) -> tuple[list[Part], list[Diagnostic]]:
    if not arguments.diff and not arguments.budget:
        return [], []
    from fitlink.reports.stack_changes import Bounds, check_budgets, difference, read_bounds

    new = Bounds(arguments.files[0], report.to_json())
    old = read_bounds(arguments.diff, arguments.entry, plan) if arguments.diff else None
    parts = [difference(old, new)] if old else []
    if not arguments.budget:
        return parts, []
    part, problems = check_budgets(new, arguments.budget, old)
    return [*parts, part], problems


def _print_parts(parts: list[Part]) -> None:
    for part in parts:
        from fitlink.reports.terminal import Terminal

        print(*Terminal(0, colour=False, unicode=False).part(part), sep="\n")
