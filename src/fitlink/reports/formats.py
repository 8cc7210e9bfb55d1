"""A report as JSON. The items of a large program are made and written a batch at a time."""

from __future__ import annotations

from itertools import repeat
from typing import TYPE_CHECKING, Any

import msgspec

from fitlink.diagnostics import demangle, show
from fitlink.reports.item_names import KIND_NAMES, Columns

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.reports.memories import MemoryUsage, Section
    from fitlink.reports.model import Report

FORMAT = "fitlink-size"
VERSION = 1
BATCH = 512  # So few items stay in the processor's cache until they are written.


class Item(msgspec.Struct, gc=False, omit_defaults=True):
    name: str
    symbol: Any
    kind: str
    address: int
    size: int
    archive: str | None
    object: str | None
    aliases: Any
    sources: dict[str, int] | None = None


def to_json(report: Report) -> bytes:
    return b"".join(json_pieces(report))


def json_pieces(report: Report) -> Iterator[bytes]:
    """The outline, with each section's items put into it."""
    encode, items = msgspec.json.encode, Items(report)
    for number, (key, value) in enumerate(outline(report).items()):
        yield b"%s%s:" % (b"," if number else b"{", encode(key))
        if key != "sections":
            yield encode(value)
            continue
        yield b"["
        for index, (section, fields) in enumerate(zip(listed(report), value, strict=True)):
            yield b'%s%s,"items":[' % (b"," * bool(index), encode(fields)[:-1])
            for count, batch in enumerate(items.batches(section)):
                yield b"," * bool(count) + encode(batch)[1:-1]
            yield b"]}"
        yield b"]"
    yield b"}\n"


def listed(report: Report) -> list[Section]:
    return [each for each in report.sections if each.size]


def outline(report: Report) -> dict[str, Any]:
    """All of the JSON but the sections' items."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "file": report.name,
        "flash": report.flash.used,
        "ram": report.ram.used,
        "file_size": report.file_size,
        "hosted": report.is_hosted,
        "totals": [_memory(report, memory) for memory in (report.flash, report.ram)],
        "regions": [_memory(report, memory) for memory in report.regions],
        "sections": list(map(_section, listed(report))),
        **{part.key: part.data for part in report.parts},
    }


def _memory(report: Report, memory: MemoryUsage) -> dict[str, object]:
    lines = [
        {
            "kind": line.kind,
            "section": line.section.name if line.section else None,
            "address": line.address,
            "size": line.size,
        }
        for line in memory.lines
    ]
    return {
        "name": memory.name,
        "origin": memory.region.origin if memory.region else None,
        "length": memory.length,
        "used": memory.used,
        "lines": lines,
        "kinds": report.by_kind(memory),
        "files": report.by_file(memory),
    }


def _section(section: Section) -> dict[str, object]:
    return {
        "name": section.name,
        "address": section.address,
        "load_address": section.load_address,
        "size": section.size,
        "allocated": section.allocated,
        "stored": section.stored,
        "region": section.region.name if section.region else None,
        "load_region": section.load_region.name if section.load_region else None,
    }


class Items:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.archives = [owner.archive or None for owner in report.owners]
        self.objects = [owner.object or None for owner in report.owners]
        self.aliases = {
            position: [_alias(*each) for each in found]
            for position, found in report.aliases().items()
        }

    def batches(self, section: Section) -> Iterator[list[Item]]:
        report, positions = self.report, self.report.item_rows.positions(section.number)
        sources = report.sources_by_item(section) if report.sources_by_item else None
        for start in range(0, len(positions), BATCH):
            batch = positions[start : start + BATCH]
            columns = Columns(report.item_rows, batch)
            items = map(
                Item,
                columns.names,
                columns.symbols,
                map(KIND_NAMES.__getitem__, columns.kinds),
                columns.addresses,
                columns.sizes,
                map(self.archives.__getitem__, columns.owners),
                map(self.objects.__getitem__, columns.owners),
                map(self.aliases.get, batch, repeat(())),
                repeat(None) if sources is None else map(sources.get, batch, repeat({})),
            )
            yield list(items)


def _alias(address: int, name: bytes, size: int) -> dict[str, object]:
    return {"name": demangle(name), "symbol": show(name), "address": address, "size": size}
