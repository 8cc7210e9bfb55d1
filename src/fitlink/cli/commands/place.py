"""Place buffers and the stack in banked memory, without linking.

PLAN is a TOML or JSON plan, or a .csv file in MiniMalloc's format (id,lower,upper,size).
The layout is the same on every machine. Give - as OUT to print a file in place of the table.
"""

import argparse
import sys
from collections.abc import Callable

from fitlink.cli.progress import progress_bar
from fitlink.diagnostics import error
from fitlink.files import Outputs
from fitlink.placement.budget import MOST_EFFORT
from fitlink.plan.placing import place
from fitlink.plan.values import parse_size


def size(text: str) -> int:
    if (value := parse_size(text)) is None:
        raise argparse.ArgumentTypeError("expected a number of bytes, such as 4096, 0x1000 or 4K")
    return value


def effort(text: str) -> float:
    if not 0 < float(text) <= MOST_EFFORT:
        raise argparse.ArgumentTypeError(f"expected a number above 0 and up to {MOST_EFFORT}")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN")
    add("--capacity", type=size, metavar="N", help="bytes of memory for a CSV (default: the least)")
    add("--stack-needed", type=size, metavar="N", help="the stack's need, from `fitlink stack`")
    add("--effort", type=effort, metavar="X", help="search X times as long at most")
    add("--json", action="store_true", help="print JSON and not a table")
    add("--script", metavar="OUT", help="write a linker script")
    add("--bcf", metavar="OUT", help="write an AI Engine core's BCF file, for Chess")
    add("--core", metavar="MEMORY", help="the AI Engine tile that the script or BCF file is for")
    add("--html", metavar="OUT", help="write a picture of the banks and lifetimes")
    add("--csv", metavar="OUT", help="write the layout in MiniMalloc's format")


def run(arguments: argparse.Namespace) -> int:
    with progress_bar() as progress:
        placement = place(
            arguments.plan,
            capacity=arguments.capacity,
            stack_needed=arguments.stack_needed,
            effort=arguments.effort,
            progress=progress,
        )
    writers: list[tuple[str | None, Callable[[], str]]] = [
        (arguments.script, lambda: placement.to_script(arguments.core)),
        (arguments.bcf, lambda: placement.to_bcf(arguments.core)),
        (arguments.html, placement.to_html),
        (arguments.csv, placement.to_csv),
    ]
    # Everything is rendered first, so that a refusal leaves no file half of a set.
    texts = [(path, render()) for path, render in writers if path is not None]
    paths = [path for path, _ in texts]
    if paths.count("-") + arguments.json > 1:
        raise error("same-file", "only one output can be printed", place="-")
    outputs = Outputs.made_from([arguments.plan])
    outputs.check(path for path in paths if path != "-")
    if "-" not in paths:
        texts.append(("-", placement.to_json() if arguments.json else placement.to_table()))
    for path, text in texts:
        data = text.encode(errors="backslashreplace")
        if path == "-":
            sys.stdout.buffer.write(data)
        else:
            outputs.write(path, data)
    return 0
