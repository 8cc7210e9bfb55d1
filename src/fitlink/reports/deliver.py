"""Sending each report where its option says, and adding the largest items to an overflow error."""

from __future__ import annotations

import os
from io import BytesIO

from fitlink.diagnostics import error, show
from fitlink.passes.output.destinations import STANDARD_OUTPUT, map_path
from fitlink.reports.listings import references
from fitlink.reports.listings.map_file import memory_usage, write_map
from fitlink.reports.listings.text_buffer import TextBuffer
from fitlink.reports.readers.from_link import LinkReport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from fitlink.diagnostics import Diagnostic
    from fitlink.elf.image import Image
    from fitlink.files import Contents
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
    link_report = report = None
    needs_items = overflows or options.reports or options.print_memory_usage
    if layout and (needs_items or options.map):
        link_report = LinkReport(layout)
    if link_report and needs_items:
        report = link_report.itemize(show(os.path.basename(options.output or b"a.out")))
        report.parts = outcome.parts
        for overflow in overflows:
            _name_largest(overflow, report)

    def send(path: bytes, contents: Contents) -> None:
        if path != STANDARD_OUTPUT:
            outcome.outputs.write(path, contents)
            return
        text = BytesIO()
        contents(text) if callable(contents) else text.write(contents)
        outcome.listing += show(text.getvalue()).removesuffix("\n").split("\n")

    def write_listings(file: BinaryIO) -> None:
        speller = references.Speller(inputs.graph, options.demangle, options.cross_references)
        text = TextBuffer(file.write)
        if options.map:
            write_map(inputs, link_report, speller.spell_symbol, text)
        if options.cross_references:
            references.write_cross_references(inputs.graph, speller, text)
        text.flush()

    if options.traced_symbols:
        outcome.remarks += references.trace_symbols(inputs)
    if options.why_extract:
        send(options.why_extract, references.why_extract(inputs))
    if options.map or options.cross_references:
        send(map_path(options) or STANDARD_OUTPUT, write_listings)
    if report and options.print_memory_usage:
        outcome.listing += memory_usage(report)
    for path in options.reports:
        if report and path.lower().endswith(b".json"):
            from fitlink.reports.formats import to_json

            send(path, to_json(report))
        elif report and layout:
            report.image = None if diagnostics else _linked_file(outcome)
            send(path, _page(report, layout, inputs, keepers))
        elif not diagnostics:
            raise error("bad-option", "--report needs a final link, with addresses")


def _linked_file(outcome: Outcome) -> Image | None:
    from fitlink.elf.image import Image

    options = outcome.options
    if options.format not in ("", "elf"):
        return None
    return Image(outcome.image) if outcome.image else Image.open(options.output or b"")


def _page(report: Report, layout: Layout, inputs: Inputs, keepers: dict[int, int]) -> bytes:
    from fitlink.reports.listings.liveness import Chains
    from fitlink.reports.page import to_html

    return to_html(report, Chains(inputs, keepers, layout.target.cpu.code_bit))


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
