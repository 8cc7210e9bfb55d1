"""Bound the stack of a linked program, or of objects.

For reset, each interrupt handler and each --entry, this prints the bound, the deepest chain of
calls and what was assumed. Where there is no bound, it prints the plan lines that would give one.
Objects and archives are linked in memory first.
The exit status is 1 if the plan gives the stack a size or a max that the bound does not meet.
"""

import argparse
import gc
import json


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a linked ELF file, or objects and archives")
    purpose = "also bound this function, such as a task; may be repeated"
    add("--entry", action="append", default=[], metavar="NAME", help=purpose)
    add("--plan", help="facts that the code cannot show")
    add("-T", "--script", help="the linker script for the objects")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    gc.disable()  # Nearly all that the analysis makes is kept to the end.
    from fitlink.api.stack_bounds import measure_stack
    from fitlink.plan import load_plan
    from fitlink.stack.analysis import check_limits

    plan = load_plan(arguments.plan) if arguments.plan else None
    report = measure_stack(
        arguments.files, entries=arguments.entry, plan=plan, script=arguments.script
    )
    print(json.dumps(report.to_json(), indent=2) if arguments.json else report)
    if plan and plan.stack and (plan.stack.size, plan.stack.max) != (None, None):
        check_limits(report, plan)
    return 0
