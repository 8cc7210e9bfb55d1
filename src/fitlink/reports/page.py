"""A report as one HTML file that needs no network.

The page is fixed text plus one block of JSON, from which its script sets only `textContent`. So no
name is ever markup, and the policy in its head lets no other script run.
"""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import msgspec

from fitlink.elf import constants as elf
from fitlink.model.parts import Bar
from fitlink.reports.gpu.tables import KernelRow, grouped
from fitlink.reports.model import KIND_NAMES, item_name

if TYPE_CHECKING:
    from fitlink.model.parts import Part
    from fitlink.reports.memories import MemoryUsage, Section
    from fitlink.reports.model import Report


def to_html(report: Report) -> bytes:
    markup, style, script = (
        Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".html", ".css", ".js")
    )
    data: dict[str, Any] = {
        "name": report.name,
        "flash": report.flash.used,
        "ram": report.ram.used,
        "kinds": KIND_NAMES,
        "owners": [[owner.archive, owner.object] for owner in report.owners],
        "memories": [_memory(memory) for memory in report.memories],
        "sections": [_section(report, section) for section in report.sections],
        "parts": [_part(part) for part in report.parts],
    }
    if report.kernels:
        _add_kernels(data, report.kernels)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = msgspec.json.encode(data).replace(b"<", rb"\u003c").decode()
    page = Template(markup).substitute(style=style, script=script, digest=digest, data=text)
    return page.encode()


def _add_kernels(data: dict[str, Any], kernels: list[KernelRow]) -> None:
    """Draw them as one more memory, with architectures for sections and templates for files."""
    templates = grouped(kernels, lambda row: row["template"])
    owners = {name: number for number, name in enumerate(templates, len(data["owners"]))}
    data["owners"] += [["", name] for name in templates]
    function = next(kind for kind, name in KIND_NAMES.items() if name == "function")
    lines = []
    for architecture, rows in grouped(kernels, lambda row: row["architecture"]).items():
        size, number = sum(row["code"] for row in rows), len(data["sections"])
        line = {"kind": "section", "name": architecture, "address": None}
        lines.append({**line, "size": size, "section": number})
        items = [(row["name"], row["code"], function, owners[row["template"]]) for row in rows]
        data["sections"].append({"holds": "code", "items": items})
    used = sum(row["code"] for row in kernels)
    memory = {"name": "GPU kernels", "origin": None, "length": None, "used": used, "lines": lines}
    data["memories"] = [memory, *(each for each in data["memories"] if each["used"])]


def _memory(memory: MemoryUsage) -> dict[str, object]:
    """Addresses are text, because JavaScript's numbers have only 53 bits."""
    return {
        "name": memory.name,
        "origin": hex(memory.region.origin) if memory.region else None,
        "length": memory.length,
        "used": memory.used,
        "lines": [
            {
                "kind": line.kind,
                "name": line.name,
                "address": hex(line.address),
                "size": line.size,
                "section": line.section.number if line.section else None,
            }
            for line in memory.lines
        ],
    }


def _section(report: Report, section: Section) -> dict[str, object]:
    """Items follow one another, so each one's address is the sum of the sizes before it."""
    rows = map(report.item_rows.__getitem__, report.item_rows.positions(section.number))
    items = [(item_name(name, kind), size, kind, owner) for _, _, size, name, kind, owner in rows]
    return {"holds": _holds(section), "items": items}


def _holds(section: Section) -> str:
    if not section.stored:
        return "zeros"
    if section.flags & elf.SHF_WRITE or section.copied:
        return "data"
    return "code" if section.flags & elf.SHF_EXECINSTR else "constants"


def _part(part: Part) -> dict[str, object]:
    rows = [[vars(cell) if isinstance(cell, Bar) else cell for cell in row] for row in part.rows]
    return {"title": part.title, "summary": part.summary, "columns": part.columns, "rows": rows}
