"""Sending each report where its option says, and adding the largest items to an overflow error."""

from __future__ import annotations

import os

from fitlink.diagnostics import error, show
from fitlink.passes.output.destinations import STANDARD_OUTPUT, map_path
from fitlink.reports.listings import references
from fitlink.reports.listings.map_file import map_text, memory_usage
from fitlink.reports.readers.from_link import LinkReport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.model.outcome import Outcome
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.layout.addresses import Layout
    from fitlink.reports.model import Report

MOST_NAMED = 5


def deliver(
    inputs: Inputs,
    layout: Layout | None,
    keepers: dict[int, int],
    diagnostics: list[Diagnostic],
    outcome: Outcome,
) -> None:
    options = inputs.options
    overflows = [each for each in diagnostics if each.code == "overflow" and "region" in each.facts]
    link_report = None
    if layout and (overflows or options.map or options.reports or options.print_memory_usage):
        link_report = LinkReport(layout, show(os.path.basename(options.output or b"a.out")))
        link_report.report.parts = outcome.parts
        for overflow in overflows:
            _name_largest(overflow, link_report.report)

    def send(path: bytes, text: bytes | bytearray) -> None:
        if path == STANDARD_OUTPUT:
            outcome.listing += show(bytes(text)).removesuffix("\n").split("\n")
        else:
            outcome.outputs.write(path, text)

    if options.traced_symbols:
        outcome.remarks += references.trace_symbols(inputs)
    if options.why_extract:
        send(options.why_extract, references.why_extract(inputs))
    table = references.cross_references(inputs) if options.cross_references else b""
    if destination := map_path(options):
        text = map_text(inputs, link_report)
        text += table
        send(destination, text)
    elif table:
        send(STANDARD_OUTPUT, table)
    if link_report and options.print_memory_usage:
        outcome.listing += memory_usage(link_report.report)
    for path in options.reports:
        if link_report and path.lower().endswith(b".json"):
            from fitlink.reports.formats import to_json

            send(path, to_json(link_report.report))
        elif link_report:
            link_report.report.image = None if diagnostics else _linked_file(outcome)
            send(path, _page(link_report, inputs, keepers))
        elif not diagnostics:
            raise error("bad-option", "--report needs a final link, with addresses")


def _linked_file(outcome: Outcome) -> Image | None:
    from fitlink.elf.image import Image

    options = outcome.options
    if options.format not in ("", "elf"):
        return None
    return Image(outcome.image) if outcome.image else Image.open(options.output or b"")


def _page(link: LinkReport, inputs: Inputs, keepers: dict[int, int]) -> bytes:
    from fitlink.reports.listings.liveness import Chains
    from fitlink.reports.page import to_html

    return to_html(link.report, Chains(inputs, keepers, link.layout.target.cpu.code_bit))


def _name_largest(overflow: Diagnostic, report: Report) -> None:
    for memory in report.regions:
        if memory.name == overflow.facts["region"]:
            items = report.largest(memory, MOST_NAMED)
            files = list(report.by_file(memory).items())[:MOST_NAMED]
            for item in items:
                source = f"from {item.owner}" if item.owner.file else f"in {item.section.name}"
                overflow.notes.append(f"largest: {item.name}, {item.size} bytes, {source}")
            listed = ", ".join(
                f"{report.short_files.get(name, name)} {size}" for name, size in files
            )
            overflow.notes.append(f"bytes by file: {listed}")
            overflow.facts["largest"] = [(item.name, item.size, str(item.owner)) for item in items]
            overflow.facts["files"] = files
