"""MiniMalloc's CSV format: a row for each buffer, in one memory.

The separator is whichever one makes a header of some line. Lines above the header, blank rows and
columns of the user's own are passed over.
"""

import csv
import io
import os
import re
from collections.abc import Iterator

from fitlink.diagnostics import error, suggest
from fitlink.files import read_named
from fitlink.parameters import Source
from fitlink.plan.loading import decode, mistakes_in
from fitlink.plan.model import Buffer, Memory, Plan
from fitlink.plan.values import LARGEST, Mistake, parse_size, read_name

MEMORY = "memory"
SEPARATORS = ",;\t|"
MOST_LINES_TO_HEADER = 50
REQUIRED = ("id", "lower", "upper", "size")
# MiniMalloc's other headings. Its `end` is inclusive, where `upper` is exclusive.
SYNONYMS = {"buffer": "id", "buffer_id": "id", "begin": "lower", "start": "lower", "end": "upper"}
COLUMNS = (*REQUIRED, "alignment", "offset", "gaps", "hint")
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
# A spreadsheet computes a cell that starts like this. An apostrophe in front makes it text.
FORMULA = re.compile(r"['\s]*[=+@-]")
GROUPED_OR_DECIMAL = re.compile(r"\d{1,3}\.\d{3}")


def is_spreadsheet(source: Source) -> bool:
    """A file is known by its suffix, and bytes by a first line that no plan could have."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith((".csv", ".tsv"))
    return re.match(rb"[^\n=#{\[]+[,;\t|]\W*size\b", bytes(source), re.IGNORECASE) is not None


def load_spreadsheet(source: Source, capacity: int | None = None) -> Plan:
    data, shown = read_named(source)
    with mistakes_in(shown):
        lines = io.StringIO(decode(data)).readlines()
        above, separator = find_header(lines)
    rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    buffers: dict[str, Buffer] = {}
    try:
        for name, buffer in read_rows(rows):
            if TOTAL.fullmatch(name) and buffer.size == sum(each.size for each in buffers.values()):
                raise Mistake((), f"{name!r} is the sum of the rows above: remove or rename it")
            if buffers.setdefault(name, buffer) is not buffer:
                raise Mistake(("id",), f"{name!r} is given twice")
    except (Mistake, csv.Error) as cause:
        mistake = cause if isinstance(cause, Mistake) else Mistake((), str(cause))
        message = ": ".join([*mistake.key, mistake.message])
        place = f"{shown}:{above + rows.line_num}"
        raise error("bad-plan", message, place=place, notes=mistake.notes) from None
    return Plan(memory={MEMORY: Memory(size=capacity)}, buffer=buffers, path=shown)


def name_cell(name: str) -> str:
    """Write a name so that it stays one cell of text, whichever separator the reader assumes."""
    cell = "'" + name if FORMULA.match(name) else name
    is_plain = set(cell).isdisjoint(SEPARATORS + '"')
    return cell if is_plain else '"' + cell.replace('"', '""') + '"'


def name_in(cell: str) -> str:
    return read_name(cell.removeprefix("'") if FORMULA.match(cell) else cell, ("id",))


def heading(cell: str) -> str:
    return cell.strip().strip('"').strip().lower().replace(" ", "_")


def find_header(lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:MOST_LINES_TO_HEADER]):
        for separator in SEPARATORS:
            names = {SYNONYMS.get(name, name) for name in map(heading, line.split(separator))}
            if len(names.intersection(REQUIRED)) >= 2:
                return number, separator
    raise Mistake((), f"expected a header row with the columns {','.join(REQUIRED)}")


def find_columns(headings: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for position, written in enumerate(headings):
        name = SYNONYMS.get(written, written)
        if name in columns:
            raise Mistake((), f"there are two columns for {name}")
        if name in COLUMNS:
            columns[name] = position
    unknown = [each for at, each in enumerate(headings) if at not in columns.values()]
    for written in unknown:
        if nearest := suggest(written, [name for name in COLUMNS if name not in columns]):
            raise Mistake((), f"unknown column {written!r}", nearest)
    for name in REQUIRED:
        if name not in columns:
            raise Mistake((), f"there is no column {name}")
    return columns


def read_rows(rows: Iterator[list[str]]) -> Iterator[tuple[str, Buffer]]:
    headings = [heading(cell) for cell in next(rows)]
    columns = find_columns(headings)
    includes_end = headings[columns["upper"]] == "end"
    for row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if any(cells[len(headings) :]):
            raise Mistake((), f"there are {len(cells)} cells under {len(headings)} headings")
        values = {name: cells[at] for name, at in columns.items() if at < len(cells) and cells[at]}
        yield name_in(values.get("id", "")), read_buffer(values, includes_end)


def read_buffer(values: dict[str, str], includes_end: bool) -> Buffer:
    if "gaps" in values:
        raise Mistake(("gaps",), "gaps in a life are not supported; without them it stays live")
    lower, upper = number(values, "lower"), number(values, "upper") + includes_end
    if lower >= upper:
        raise Mistake(("upper",), f"{upper} is excluded from the life, so it must exceed {lower}")
    size = number(values, "size")
    address = number(values, "offset") if "offset" in values else None
    align = number(values, "alignment") if "alignment" in values else 1
    if size < 0 or (address or 0) < 0:
        raise Mistake(("size" if size < 0 else "offset",), "expected zero or more")
    if align <= 0 or align.bit_count() != 1:
        raise Mistake(("alignment",), f"expected a power of two, found {align}")
    return Buffer(size=size, live=(lower, upper), align=align, address=address)


def number(values: dict[str, str], column: str) -> int:
    text = values.get(column, "")
    if len(text) < 19 and text.isdecimal():
        return int(text)
    digits = text.removeprefix("-")
    value = None if GROUPED_OR_DECIMAL.fullmatch(digits) else parse_size(digits)
    if value is None or value > LARGEST:
        message = f"expected a whole number in plain digits, found {text!r:.60}"
        raise Mistake((column,), message)
    return value if digits == text else -value
