"""The error for relocations out of range, the report of headroom, and a script for far data."""

from __future__ import annotations

import os
import re
from collections import Counter
from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, show
from fitlink.elf import constants as elf
from fitlink.model.files import InputFile
from fitlink.model.handles import SectionHandle, SymbolHandle
from fitlink.model.parts import Bar, Part
from fitlink.passes.layout.far_data.move import far_name
from fitlink.passes.messages.wording import Explainer

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.far_data.distances import Distance
    from fitlink.passes.layout.far_data.move import MovableData

MOST_LISTED = 5
HEADROOM_KEYS = ("type", "from", "to", "distance", "bytes_left")
MOVED_KEYS = ("section", "output", "size", "reason")
NEXT_PAGE = ". = ALIGN(CONSTANT(MAXPAGESIZE)) + (. & (CONSTANT(MAXPAGESIZE) - 1));"


def explain_out_of_range(distances: list[Distance], layout: Layout) -> Iterator[Diagnostic]:
    """Blame the worst relocation, and what lies between its ends.

    One that spans little of the image has some other fault, and gets the ordinary message.
    """
    failed = [each for each in distances if each.slack < 0]
    if not failed:
        return
    worst, explainer = failed[0], Explainer(layout.graph, layout.options, layout.target)
    start, end = _ends(worst, layout)
    between = sorted(_between(layout, *sorted((start, end))), key=lambda row: -row[1])
    if sum(size for _, size, _ in between) < layout.target.reach // 2:
        return

    place = explainer.where(worst.section, worst.offset)
    source, destination = _describe_ends(worst, place, explainer)
    distance, count = abs(worst.value), sum(each.failures for each in failed)
    limit = distance + worst.slack
    notes = [f"from: {source}", f"to: {destination}", "between them lie:"]
    for name, size, files in between[:MOST_LISTED]:
        origins = [f"{file} ({share})" for file, share in files.most_common(MOST_LISTED)]
        origins += [f"{len(files) - MOST_LISTED} more"] * (len(files) > MOST_LISTED)
        notes.append(f"  {show(name)}: {size} bytes, from {', '.join(origins) or 'the script'}")
    notes += [f"{count} relocations are out of range in all"] * (count > 1)
    notes += _advice(between[0][0], layout)
    yield Diagnostic(
        "out-of-reach",
        f"the image is too large: {worst.kind} must span {distance} bytes, and reaches {limit}",
        notes=notes,
        type=worst.kind,
        distance=distance,
        limit=limit,
        count=count,
        between={show(name): size for name, size, _ in between},
    )


def report_parts(
    distances: list[Distance], moved: list[MovableData], layout: Layout
) -> Iterator[Part]:
    explainer = Explainer(layout.graph, layout.options, layout.target)
    tightest = []
    for each in distances:
        section = SectionHandle(layout.graph, each.section)
        place = f"{_short(section.file)}, in {show(section.name)}+{each.offset:#x}"
        source, destination = _describe_ends(each, place, explainer)
        tightest.append((each.kind, source, destination, abs(each.value), each.slack))
    if tightest:
        yield Part(
            "headroom",
            "Relocation headroom",
            [dict(zip(HEADROOM_KEYS, row, strict=True)) for row in tightest],
            summary=f"The tightest relocation has {distances[0].slack} bytes left.",
            columns=("Type", "From", "To", "Distance", "Bytes left", "Range used"),
            rows=[(*row, Bar(row[3], row[3] + row[4])) for row in tightest],
        )
    rows = [(show(each.name), show(far_name(each)), each.size, each.reason) for each in moved]
    if rows:
        yield Part(
            "moved",
            "Moved to the far area",
            [dict(zip(MOVED_KEYS, row, strict=True)) for row in rows],
            columns=("Section", "Now in", "Size", "Why"),
            rows=rows,
        )


def _describe_ends(distance: Distance, place: str, explainer: Explainer) -> tuple[str, str]:
    if not distance.symbol:
        return ".eh_frame_hdr", place
    symbol = SymbolHandle(explainer.graph, distance.symbol)
    destination = explainer.name(symbol)
    if symbol.section.name not in (b"", symbol.name):
        destination += f", in {show(symbol.section.name)}"
    if symbol.file.number:
        destination += f", from {_short(symbol.file)}"
    return place, destination


def _short(file: InputFile) -> str:
    return str(InputFile(os.path.basename(file.path), file.member))


def _ends(distance: Distance, layout: Layout) -> tuple[int, int]:
    place = SectionHandle(layout.graph, distance.section).address + distance.offset
    if not distance.symbol:
        return place - distance.value, place
    return (0, distance.value) if distance.absolute else (place, place + distance.value)


def _between(layout: Layout, low: int, high: int) -> Iterator[tuple[bytes, int, Counter[str]]]:
    """For each output section in a range: its name, its bytes there, and each file's share."""

    def overlap(address: int, size: int) -> int:
        return min(address + size, high) - max(address, low)

    for output in layout.outputs:
        if not output.in_memory or overlap(output.address, output.size) <= 0:
            continue
        files: Counter[str] = Counter()
        for section in output.inputs():
            files[str(section.file)] += max(overlap(section.address, section.size), 0)
        yield output.name, overlap(output.address, output.size), +files


def _advice(largest: bytes, layout: Layout) -> Iterator[str]:
    section = next(each for each in layout.outputs if each.name == largest and each.present)
    name = show(largest)
    if section.flags & elf.SHF_EXECINSTR:
        yield "split the code into shared libraries, or compile all of it with -mcmodel=large"
    elif section.place:
        yield f"{section.place} puts {name} there; move it after .bss, or let fitlink place it"
    else:
        yield f"{name} cannot move, because short relocations lead into it or out of it"
        yield "reach large data through a 64-bit pointer or the GOT (-mcmodel=medium or -fPIC),"
        yield "or split it into shared libraries"


def far_script(moved: list[MovableData]) -> str:
    """The script with which GNU ld and lld move the same sections."""
    rules: dict[bytes, dict[str, None]] = {}
    for block in moved:
        file = block.sections[0].file
        member = f":{_glob(file.member)}" if file.member else ""
        files = "*" if block.whole else _glob(file.path) + member
        rules.setdefault(far_name(block), {})[f"{files}({_glob(block.name)})"] = None
    lines = ["/* Moves large data out of the way of short relocations. Written by fitlink. */"]
    lines += ["SECTIONS", "{"]
    for name, its_rules in rules.items():
        quoted = re.sub(r"[^ !#-~]", "_", show(name))
        plain = quoted if re.fullmatch(r"[.A-Z_a-z][\w.]*", quoted) else f'"{quoted}"'
        lines += [f"  {NEXT_PAGE}", f"  {plain} : {{ {' '.join(its_rules)} }}"]
    return "\n".join([*lines, "}", "INSERT AFTER .bss;", ""])


def _glob(name: bytes) -> str:
    """Scripts have no escapes, so a byte that would be syntax is matched by a wildcard."""
    return re.sub(rb"[^\w./+-]", b"?", name).decode()
