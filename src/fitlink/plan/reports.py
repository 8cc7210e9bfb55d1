"""A layout for people and programs: a table, JSON, CSV and a page, all from the same records."""

import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fitlink.model.parts import Bar, Part, align_columns
from fitlink.placement import BankedRegion, Solution
from fitlink.placement.free import free_runs, taken
from fitlink.plan.spreadsheet import name_cell

JSON_VERSION = 1
PICTURE_WIDTH, PICTURE_HEIGHT = 860, 520
LETTER_WIDTH, LINE_HEIGHT = 7.5, 14
MOST_BANKS_LABELLED = 32


class ItemRow(NamedTuple):
    name: str
    memory: str
    address: int
    size: int
    banks: list[int]
    live: tuple[int, int] | None

    def cells(self) -> list[str]:
        banks = "-".join(map(str, dict.fromkeys(self.banks[:1] + self.banks[-1:])))
        live = f"[{self.live[0]}, {self.live[1]})" if self.live else "always"
        return [self.name, self.memory, f"{self.address:#x}", str(self.size), banks, live]


class Bank(NamedTuple):
    memory: str
    bank: int
    address: int
    size: int
    used: int  # The bytes that are ever in use.
    items: list[str]


def rows_of(layout: Solution, region: BankedRegion) -> Iterator[ItemRow]:
    for item in layout.residents(region.name):
        address = layout.addresses[item.name]
        banks = list(region.banks_of(address, item.size))
        yield ItemRow(item.name, region.name, address, item.size, banks, item.live)


def all_rows(layout: Solution) -> list[ItemRow]:
    return [row for region in layout.problem.regions for row in rows_of(layout, region)]


def usage(layout: Solution, region: BankedRegion) -> str:
    capacity = "" if region.size is None else f" of {region.size}"
    return f"peak {layout.peaks[region.name]}{capacity} bytes"


def verdict(layout: Solution) -> str:
    proof = "proved optimal" if layout.optimal else "the best found, not proved optimal"
    return f"{layout.conflicts} bank conflict{'s' * (layout.conflicts != 1)}; {proof}"


def conflicts(layout: Solution) -> list[str]:
    return [f"{one} shares a bank with {other}" for one, other in layout.conflicting]


def table(layout: Solution) -> str:
    rows = [ItemRow._fields, *(row.cells() for row in all_rows(layout))]
    lines = [*align_columns(rows, [name in ("address", "size") for name in ItemRow._fields]), ""]
    lines += (f"{region.name}: {usage(layout, region)}" for region in layout.problem.regions)
    return "\n".join([*lines, *conflicts(layout), verdict(layout), ""])


def as_data(layout: Solution) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "addresses": layout.addresses,
        "peak": layout.peak,
        "conflicts": layout.conflicts,
        "optimal": layout.optimal,
        "conflicting": layout.conflicting,
        "memories": [
            {**region._asdict(), "peak": layout.peaks[region.name]}
            for region in layout.problem.regions
        ],
        "items": [row._asdict() for row in all_rows(layout)],
    }


def as_json(layout: Solution) -> str:
    return json.dumps(as_data(layout)) + "\n"


def banks_of(layout: Solution, region: BankedRegion) -> Iterator[Bank]:
    width = (region.size or layout.peaks[region.name]) // region.banks
    names: list[list[str]] = [[] for _ in range(region.banks)]
    for row in rows_of(layout, region):
        for bank in row.banks:
            names[bank].append(row.name)
    used = taken(layout, region.name)
    for bank, start in enumerate(region.origin + width * bank for bank in range(region.banks)):
        free = sum(high - low for low, high in free_runs(used, start, start + width))
        yield Bank(region.name, bank, start, width, width - free, names[bank])


def link_parts(layout: Solution) -> list[Part]:
    """What a link's report says of its plan."""
    banks = [bank for region in layout.problem.regions for bank in banks_of(layout, region)]
    return [
        Part(
            "banks",
            "Banks",
            [bank._asdict() for bank in banks],
            summary="; ".join([verdict(layout), *conflicts(layout)]),
            columns=["memory", "bank", "address", "used", "holds"],
            rows=[
                [memory, str(bank), f"{address:#x}", Bar(used, size), ", ".join(items)]
                for memory, bank, address, size, used, items in banks
            ],
        ),
        Part(
            "placement",
            "Placement",
            as_data(layout),
            columns=ItemRow._fields,
            rows=[[*row.cells()[:3], row.size, *row.cells()[4:]] for row in all_rows(layout)],
        ),
    ]


def time_range(rows: list[ItemRow]) -> tuple[int, int]:
    lives = [row.live for row in rows if row.live] or [(0, 1)]
    return min(start for start, _ in lives), max(end for _, end in lives)


def as_csv(layout: Solution) -> str:
    """MiniMalloc's form of a solution, in which the offset is the address."""
    rows = {row.name: row for row in all_rows(layout)}
    always = time_range(list(rows.values()))
    text = io.StringIO()
    text.write("id,lower,upper,size,offset\n")
    for row in (rows[item.name] for item in layout.problem.items):
        numbers = (*(row.live or always), row.size, row.address)
        print(name_cell(row.name), *numbers, sep=",", file=text)
    return text.getvalue()


def picture(layout: Solution, region: BankedRegion) -> dict[str, Any]:
    """The geometry of one memory, with time running to the right and addresses upward."""
    rows = list(rows_of(layout, region))
    start, end = time_range(rows)
    length = region.size or layout.peaks[region.name] or 1
    conflicting = {name for pair in layout.conflicting for name in pair}

    def level(offset: int) -> float:
        return PICTURE_HEIGHT * (1 - offset / length)

    def box(row: ItemRow) -> dict[str, Any]:
        first, last = row.live or (start, end)
        width = PICTURE_WIDTH * (last - first) / (end - start)
        height = PICTURE_HEIGHT * row.size / length
        return {
            "row": row,
            "x": PICTURE_WIDTH * (first - start) / (end - start),
            "y": level(row.address - region.origin + row.size),
            "width": width,
            "height": height,
            "hue": 40 + zlib.crc32(row.name.encode()) % 260,  # Red is kept for conflicts.
            "labelled": height >= LINE_HEIGHT and width >= LETTER_WIDTH * (len(row.name) + 1),
            "conflicts": row.name in conflicting,
        }

    stride = -(-region.banks // MOST_BANKS_LABELLED)
    edges = {bank: length // region.banks * bank for bank in range(0, region.banks, stride)}
    return {
        "region": region,
        "usage": usage(layout, region),
        "boxes": [box(row) for row in rows],
        "banks": [(bank, level(offset), region.origin + offset) for bank, offset in edges.items()],
        "top": region.origin + length,
        "times": (start, end) if any(row.live for row in rows) else None,
    }


def page(layout: Solution) -> str:
    import jinja2

    source = Path(__file__).with_name("layout.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(
        source, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return template.render(
        title=Path(layout.problem.source).name or "plan",
        verdict=verdict(layout),
        conflicting=layout.conflicting,
        pictures=[picture(layout, region) for region in layout.problem.regions],
        headings=ItemRow._fields,
        width=PICTURE_WIDTH,
        height=PICTURE_HEIGHT,
    )
