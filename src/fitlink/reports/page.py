"""A report as the data of the size page, whose scripts are in `fitlink.pages`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from fitlink.diagnostics import demangle, show
from fitlink.elf import constants as elf
from fitlink.model.parts import Bar, Count
from fitlink.pages import SIZE_PAGE, render_page
from fitlink.reports import item_details, item_kinds
from fitlink.reports.gpu.tables import KernelRow, grouped
from fitlink.reports.item_names import KIND_NAMES, Columns
from fitlink.reports.memories import is_alignment

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.parts import Cell, Part
    from fitlink.reports.listings.liveness import Chains
    from fitlink.reports.memories import MemoryLine, MemoryUsage, Section
    from fitlink.reports.model import Report

PLAN_STACK = ".plan.stack"


def to_html(report: Report, chains: Chains | None = None) -> bytes:
    """`chains` says why sections are live, which only a link knows."""
    items, aliases = _items(report), report.aliases()
    data: dict[str, Any] = {
        "name": report.name,
        "kinds": KIND_NAMES,
        "owners": list(_owners(report)),
        "memories": [_memory(report, memory) for memory in report.memories],
        "sections": [_section(report, section) for section in report.sections],
        "items": items,
        "aliases": _aliases(report, aliases),
        "lines": item_details.source_lines(report, aliases),
        "frames": item_details.stack_frames(report, aliases),
        "liveness": item_details.liveness(report, chains),
        "parts": [_part(part) for part in report.parts if part.summary or part.rows],
    }
    if report.kernels:
        _add_kernels(data, report.kernels)
    return render_page(SIZE_PAGE, data)


def _items(report: Report) -> dict[str, list[Any]]:
    """A list for each field, which is smaller and quicker to parse than a record for each item.

    A section's items follow one another, so each one's address is the sum of the sizes before it.
    """
    items = Columns(report.item_rows, range(len(report.item_rows)))
    names, sizes, kinds, owners = items.names, items.sizes, items.kinds, items.owners
    pairs = zip(items.symbols, names, strict=True)
    symbols = [symbol if symbol and symbol != name else "" for symbol, name in pairs]
    for section in (each for each in report.sections if each.name == PLAN_STACK):
        for position in report.item_rows.positions(section.number):
            names[position] = "(the stack)"
    return {"names": names, "symbols": symbols, "sizes": sizes, "kinds": kinds, "owners": owners}


def _mangled(symbol: bytes, name: str) -> str:
    """Nothing, if that is the name."""
    return "" if (text := show(symbol)) == name else text


def _aliases(
    report: Report, by_item: item_details.Aliases
) -> dict[int, list[tuple[str, str, int, int]]]:
    """By an item's position: each alias's name, its symbol, its offset in the item and its size."""
    found: dict[int, list[tuple[str, str, int, int]]] = {}
    for position, aliases in by_item.items():
        start = report.item_rows[position][1]
        for address, symbol, size in aliases:
            name = demangle(symbol)
            row = name, _mangled(symbol, name), address - start, size
            found.setdefault(position, []).append(row)
    return found


def _owners(report: Report) -> Iterator[dict[str, object]]:
    """`steps` are the names of an owner's groups. An archive may have two members of one name."""
    seen: Counter[str] = Counter()
    for owner in report.owners:
        path = f"{owner.archive}({owner.object})" if owner.archive else owner.object
        seen[path] += 1
        steps = [owner.short_file, owner.object] if owner.archive else [owner.short_file]
        steps[-1] += f" ({seen[path]})" * (seen[path] > 1)
        yield {"path": path, "steps": steps}


def _add_kernels(data: dict[str, Any], kernels: list[KernelRow]) -> None:
    """Draw them as one more memory, with architectures for sections and templates for files."""
    templates = grouped(kernels, lambda row: row["template"])
    owners = {name: number for number, name in enumerate(templates, len(data["owners"]))}
    data["owners"] += [{"path": "", "steps": [name]} for name in templates]
    lines = []
    for architecture, rows in grouped(kernels, lambda row: row["architecture"]).items():
        size, number = sum(row["code"] for row in rows), len(data["sections"])
        line = {"kind": "section", "name": architecture, "address": None}
        lines.append({**line, "size": size, "section": number})
        first = len(data["items"]["names"])
        data["sections"].append({"holds": "code", "first": first, "end": first + len(rows)})
        for row in rows:
            symbol, owner = _mangled(row["symbol"].encode(), row["name"]), owners[row["template"]]
            fields = row["name"], symbol, row["code"], item_kinds.FUNCTION, owner
            for column, field in zip(data["items"].values(), fields, strict=True):
                column.append(field)
    used = sum(row["code"] for row in kernels)
    memory = {"name": "GPU kernels", "length": None, "used": used, "extent": used, "lines": lines}
    data["memories"] = [memory, *(each for each in data["memories"] if each["used"])]


def _memory(report: Report, memory: MemoryUsage) -> dict[str, object]:
    """Addresses are text, because JavaScript's numbers have only 53 bits."""
    free = set(_free_gaps(report, memory))
    return {
        "name": memory.name,
        "origin": hex(memory.region.origin) if memory.region else None,
        "length": memory.length,
        "used": memory.used - sum(line.size for line in free),
        "extent": memory.used,
        "lines": [
            {
                "kind": "free" if line in free else line.kind,
                "name": line.name,
                "address": hex(line.address),
                "size": line.size,
                "section": line.section.number if line.section else None,
            }
            for line in memory.lines
        ],
    }


def _free_gaps(report: Report, memory: MemoryUsage) -> Iterator[MemoryLine]:
    """The gaps in a region that neither `flash` nor `ram` counts. An overflow has none."""
    if memory.length is None or memory.used > memory.length:
        return
    programmed = {(line.address, line.size) for line in report.flash.lines}
    for gap, following in zip(memory.lines, memory.lines[1:], strict=False):
        is_counted = (gap.address, gap.size) in programmed or is_alignment(gap.address, following)
        if gap.kind == "padding" and not is_counted:
            yield gap


def _section(report: Report, section: Section) -> dict[str, object]:
    positions = report.item_rows.positions(section.number)
    return {
        "holds": _holds(section),
        "address": hex(section.address),
        "first": positions.start,
        "end": positions.stop,
    }


def _holds(section: Section) -> str:
    if not section.stored:
        return "zeros"
    if section.flags & elf.SHF_WRITE or section.copied:
        return "data"
    return "code" if section.flags & elf.SHF_EXECINSTR else "constants"


def _part(part: Part) -> dict[str, object]:
    return {
        "key": part.key,
        "title": part.title,
        "summary": part.summary,
        "warnings": part.warnings,
        "drawing": part.drawing,
        "columns": part.columns,
        "rows": [list(map(_cell, row)) for row in part.rows],
    }


def _cell(cell: Cell) -> object:
    if isinstance(cell, Count):
        return {"count": int(cell)}
    return vars(cell) if isinstance(cell, Bar) else cell
