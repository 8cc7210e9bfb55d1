"""A report as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from fitlink.diagnostics import demangle, show
from fitlink.reports.model import KIND_NAMES, is_symbol, item_name

if TYPE_CHECKING:
    from fitlink.reports.memories import MemoryUsage, Section
    from fitlink.reports.model import Report

FORMAT = "fitlink-size"
VERSION = 1


def to_json(report: Report) -> bytes:
    return msgspec.json.encode(to_data(report)) + b"\n"


def to_data(report: Report) -> dict[str, object]:
    aliases = report.aliases()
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
        "sections": [_section(report, each, aliases) for each in report.sections if each.size],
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


def _section(
    report: Report, section: Section, aliases: dict[int, list[tuple[int, bytes, int]]]
) -> dict[str, object]:
    items: list[dict[str, object]] = []
    sources = report.sources_by_item(section) if report.sources_by_item else None
    for position in report.item_rows.positions(section.number):
        _, address, size, name, kind, number = report.item_rows[position]
        owner = report.owners[number]
        items.append(
            {
                "name": item_name(name, kind),
                "symbol": show(name) if is_symbol(name, kind) else None,
                "kind": KIND_NAMES[kind],
                "address": address,
                "size": size,
                "archive": owner.archive or None,
                "object": owner.object or None,
                "aliases": [_alias(*each) for each in aliases.get(position, ())],
            }
        )
        if sources is not None:
            items[-1]["sources"] = sources.get(position, {})
    return {
        "name": section.name,
        "address": section.address,
        "load_address": section.load_address,
        "size": section.size,
        "allocated": section.allocated,
        "stored": section.stored,
        "region": section.region.name if section.region else None,
        "load_region": section.load_region.name if section.load_region else None,
        "items": items,
    }


def _alias(address: int, name: bytes, size: int) -> dict[str, object]:
    return {"name": demangle(name), "symbol": show(name), "address": address, "size": size}
