"""A layout for people and programs: a table, JSON, CSV and a page, all from the same records."""

import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from fitlink.model.parts import Part, align_columns
from fitlink.placement import BankedRegion, Solution
from fitlink.placement.free import free_runs, taken
from fitlink.plan.spreadsheet import name_cell

JSON_VERSION = 1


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
    peak, used = layout.peaks[region.name], sum(bank.used for bank in banks_of(layout, region))
    return f"peak {peak}{capacity} bytes" + f", {used} of them in use" * (used != peak)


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
    summary, drawn = verdict(layout), drawing(layout)
    return [
        Part("banks", "Banks", [bank._asdict() for bank in banks]),
        Part("placement", "Placement", as_data(layout), summary=summary, drawing=drawn),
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


def live_bytes(rows: list[ItemRow]) -> list[tuple[int, int]]:
    """Each time at which they change, with the bytes that are live from then on."""
    if not any(row.live for row in rows):
        return []
    always = time_range(rows)
    changes: Counter[int] = Counter()
    for row in rows:
        start, end = row.live or always
        changes[start] += row.size
        changes[end] -= row.size
    times = sorted(changes)
    return list(zip(times, accumulate(changes[time] for time in times), strict=True))


def drawing(layout: Solution) -> dict[str, Any]:
    """What the pages draw. Addresses are text, because JavaScript's numbers have only 53 bits."""

    def memory(region: BankedRegion) -> dict[str, Any]:
        rows, banks = list(rows_of(layout, region)), list(banks_of(layout, region))
        return {
            "name": region.name,
            "origin": hex(region.origin),
            "length": region.size,
            "used": sum(bank.used for bank in banks),
            "extent": layout.peaks[region.name],
            "banks": [bank.used for bank in banks],
            "load": live_bytes(rows),
            "buffers": [
                (name, hex(address), size, (held[0], held[-1]) if held else None, live)
                for name, _, address, size, held, live in rows
            ],
        }

    return {"memories": [*map(memory, layout.problem.regions)], "conflicts": layout.conflicting}


def page(layout: Solution) -> str:
    from fitlink.pages import PLACEMENT_PAGE, render_page

    name = os.path.basename(layout.problem.source) or "plan"
    data = {"name": name, "verdict": verdict(layout), **drawing(layout)}
    return render_page(PLACEMENT_PAGE, data).decode()
