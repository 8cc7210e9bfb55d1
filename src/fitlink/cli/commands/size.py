"""Show what a file takes, and what is taking it.

FILE is an ELF program or library from any linker, an object, an archive, GPU code or a vISA object.
A linked file does not record its regions or its objects: --script adds the regions, and --map adds
both. Source files and folders come from its debug information.
  --by folder    --by symbol --filter source:src/net    --by library --diff base.json --markdown

A budget is for a total, a region, a section or a group. The exit status is 1 if it is exceeded:
  --budget flash=240K    --budget RAM=90%    --budget flash:folder:src/net=20K
  --diff old.elf --budget .text=+512

GPU kernels have budgets too:
  --budget kernels=40M    --budget sm_90=+2%    --budget spills=0    --budget sm_90.registers=128
"""

from __future__ import annotations

import argparse
import gc
import os
import sys

from fitlink.api.sizing import size
from fitlink.cli.budgets import add_budget_options, check_budget_options
from fitlink.diagnostics import LinkError
from fitlink.files import Outputs, load_file, show_path
from fitlink.reports.terminal import Terminal
from fitlink.reports.views import render

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.reports.model import Report

VISA_MAGIC = b"CISA"
ELF_OPTIONS = ("map", "script", "html", "diff", "budget", "by", "filter")
GROUPINGS = "source, folder, library, object, section, symbol or kind"


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE")
    add("--map", metavar="MAP", help="the link's map, from fitlink, GNU ld or lld")
    add("-T", "--script", metavar="SCRIPT", help="the link's script, for its MEMORY")
    add("--by", action="append", default=[], metavar="GROUPING", help=f"add up by {GROUPINGS}")
    add(
        "--filter",
        action="append",
        default=[],
        metavar="[GROUPING:]GLOB",
        help="count only the groups that match",
    )
    forms = parser.add_mutually_exclusive_group()
    for form, words in [
        ("json", "print JSON, with every symbol"),
        ("markdown", "print Markdown, for a pull request's comment"),
        ("csv", "print every group as CSV"),
    ]:
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=words)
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
    if arguments.html == "-" and arguments.form:
        arguments.refuse(f"--{arguments.form} and --html cannot both print")
    for option in ("map", "html", "diff"):
        if getattr(arguments, option) and len(arguments.files) > 1:
            arguments.refuse(f"--{option} is for one file")
    gc.disable()  # It would walk the items of a large program again and again, and free none.
    terminal = Terminal(
        arguments.top,
        colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"),
        unicode=sys.stdout.encoding.lower() == "utf-8",
    )
    if len(arguments.files) == 1 and load_file(arguments.files[0])[:4] == VISA_MAGIC:
        _print(_visa(arguments, terminal), sys.stdout.encoding)
        return 0

    reports = [_report(file, arguments) for file in arguments.files]
    if arguments.html:
        _write_page(reports[0], arguments)
    if arguments.form == "json":
        from fitlink.reports.formats import json_pieces

        for report in reports:
            sys.stdout.buffer.writelines(json_pieces(report))
        sys.stdout.flush()
    elif arguments.html != "-":
        text = render(reports, arguments.form or "text", terminal)
        _print(text, "utf-8" if arguments.form else sys.stdout.encoding)
    if problems := [problem for report in reports for problem in report.problems]:
        raise LinkError(*problems)
    return 0


def _report(file: str, arguments: argparse.Namespace) -> Report:
    needs_groups = arguments.form == "csv" or (arguments.form == "markdown" and not arguments.diff)
    report = size(
        file,
        map=arguments.map,
        script=arguments.script,
        kernels=arguments.kernels,
        by=arguments.by or ["section"] * (needs_groups and not arguments.filter),
        filter=arguments.filter,
        diff=arguments.diff,
        budget=[each.text for each in arguments.budget],
    )
    if len(arguments.files) > 1:
        report.name = show_path(file)
    return report


def _print(text: str, encoding: str) -> None:
    sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
    sys.stdout.flush()


def _write_page(report: Report, arguments: argparse.Namespace) -> None:
    from fitlink.reports.page import to_html

    if arguments.html == "-":
        sys.stdout.buffer.write(to_html(report))
    else:
        sources = [*arguments.files, arguments.map, arguments.script, arguments.diff]
        if arguments.script:
            from fitlink.reports.readers.script_regions import included_files

            sources += included_files(arguments.script)
        Outputs.made_from(sources).write(arguments.html, to_html(report))


def _visa(arguments: argparse.Namespace, terminal: Terminal) -> str:
    from fitlink.reports import visa_listing
    from fitlink.visa import list_contents

    given = [option for option in ELF_OPTIONS if getattr(arguments, option)]
    if arguments.form in ("markdown", "csv"):
        given.append(arguments.form)
    if given:
        arguments.refuse(f"--{given[0]} is for ELF files, and this is a vISA object")
    [file] = arguments.files
    listing = list_contents(file, load_file(file))
    if arguments.form == "json":
        return visa_listing.to_json(listing)
    return visa_listing.to_text(listing, os.path.basename(file), terminal)
