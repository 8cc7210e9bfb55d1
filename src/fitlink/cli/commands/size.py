"""Show what a linked file takes, and what is taking it.

FILE is an ELF program or library from any linker, GPU code, or a vISA object. It does not record
its regions or where its bytes came from: --script adds the regions, and --map adds both.

A budget is for flash, ram, a region or a section, and makes the exit status 1 if it is exceeded:
  --budget flash=240K    --budget RAM=90%    --diff old.elf --budget .text=+512

GPU kernels have budgets too:
  --budget kernels=40M    --budget sm_90=+2%    --budget spills=0    --budget sm_90.registers=128
"""

from __future__ import annotations

import argparse
import gc
import os
import sys
from typing import TYPE_CHECKING

from fitlink.cli.budgets import add_budget_options, check_budget_options
from fitlink.diagnostics import Diagnostic, LinkError
from fitlink.files import Outputs, load_file
from fitlink.model.parts import Part
from fitlink.reports.readers.from_file import size
from fitlink.reports.terminal import Terminal

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from fitlink.reports.model import Report

VISA_MAGIC = b"CISA"
CHANGES_FOR_A_ROW = 4  # A diff is one table, so it gets the room of several rankings.
KERNEL_RANKINGS = ("templates", "kernels", "spills")


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("--map", metavar="MAP", help="the link's map, from fitlink, GNU ld or lld")
    add("-T", "--script", metavar="SCRIPT", help="the link's script, for its MEMORY")
    add("--json", action="store_true", help="print JSON, with every symbol")
    add("--html", metavar="OUT", help="write a page with a memory map, a treemap and search")
    add(
        "--kernels",
        action=argparse.BooleanOptionalAction,
        help="search the whole file for GPU kernels, or not at all",
    )
    add_budget_options(parser)
    add("--top", type=count, default=10, metavar="N", help="list the N largest, or all for 0")


def run(arguments: argparse.Namespace) -> int:
    check_budget_options(arguments)
    if arguments.html == "-" and arguments.json:
        arguments.refuse("--json and --html cannot both print")
    gc.disable()  # It would walk the items of a large program again and again, and free none.
    terminal = Terminal(
        arguments.top,
        colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"),
        unicode=sys.stdout.encoding.lower() == "utf-8",
    )
    if load_file(arguments.file)[:4] == VISA_MAGIC:
        _print(_visa(arguments, terminal))
        return 0

    report = size(
        arguments.file, map=arguments.map, script=arguments.script, kernels=arguments.kernels
    )
    problems = [*_overflows(report), *_compare(report, arguments)]
    if arguments.html:
        _write_page(report, arguments)
    if arguments.json:
        from fitlink.reports.formats import to_json

        sys.stdout.buffer.write(to_json(report))
    elif arguments.html != "-":
        _print(_text(report, arguments, terminal))
    if problems:
        raise LinkError(*problems)
    return 0


def _print(lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()


def _text(report: Report, arguments: argparse.Namespace, terminal: Terminal) -> Iterator[str]:
    yield from terminal.summary(report)
    for memory in report.memories:
        if memory.used and not arguments.diff:
            yield from terminal.memory(report, memory)
    for part in report.parts:
        if part.key not in KERNEL_RANKINGS:
            yield from terminal.part(part, CHANGES_FOR_A_ROW * arguments.top or None)
        elif report.kernels and not arguments.diff:
            yield from terminal.part(part, arguments.top or None)


def _overflows(report: Report) -> Iterator[Diagnostic]:
    for memory in report.regions:
        if memory.length is not None and (excess := memory.used - memory.length) > 0:
            usage = f"{memory.used} of {memory.length}"
            message = f"{memory.name} overflows by {excess} bytes ({usage})"
            yield Diagnostic("overflow", message, place=report.name, excess=excess)


def _compare(report: Report, arguments: argparse.Namespace) -> list[Diagnostic]:
    if not arguments.diff and not arguments.budget:
        return []
    from fitlink.reports.changes import Sizes, check_budgets, difference, read_sizes
    from fitlink.reports.formats import to_data

    kernels = True if report.kernels else arguments.kernels
    old = read_sizes(arguments.diff, arguments.script, kernels) if arguments.diff else None
    if old:
        report.parts.append(difference(old, Sizes(to_data(report))))
    if not arguments.budget:
        return []
    part, problems = check_budgets(report, arguments.budget, old)
    report.parts.append(part)
    return problems


def _write_page(report: Report, arguments: argparse.Namespace) -> None:
    from fitlink.reports.page import to_html

    if arguments.html == "-":
        sys.stdout.buffer.write(to_html(report))
    else:
        sources = [arguments.file, arguments.map, arguments.script, arguments.diff]
        if arguments.script:
            from fitlink.reports.readers.script_regions import included_files

            sources += included_files(arguments.script)
        Outputs.made_from(sources).write(arguments.html, to_html(report))


def _visa(arguments: argparse.Namespace, terminal: Terminal) -> Iterator[str]:
    import json
    from dataclasses import asdict

    from fitlink.reports.formats import VERSION
    from fitlink.visa import list_contents

    for option in ("map", "script", "html", "diff", "budget"):
        if getattr(arguments, option):
            arguments.refuse(f"--{option} is for ELF files, and this is a vISA object")
    listing = list_contents(arguments.file, load_file(arguments.file))
    if arguments.json:
        head = {"format": "fitlink-visa-size", "version": VERSION, "visa": listing.version}
        yield json.dumps({**asdict(listing), **head})
        return
    rows: list[list[str | int]] = []
    for kernel in listing.kernels:
        rows.append([kernel.size, "kernel", kernel.name])
        for binary in kernel.binaries:
            rows.append([binary.size, f"binary for platform {binary.platform}", kernel.name])
    rows += [[each.size, f"{each.linkage} function", each.name] for each in listing.functions]
    for variable in listing.variables:
        rows.append([variable.size, f"{variable.linkage} variable, in registers", variable.name])
    title = f"{os.path.basename(arguments.file)}: vISA {listing.version}, {listing.size} bytes"
    part = Part("visa", title, None, columns=["Bytes", "Kind", "Name"], rows=rows)
    _, *lines = terminal.part(part)
    yield from lines
