"""The entries of a linked file as Python objects, one unit at a time."""

from typing import NamedTuple

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import EntryReader, EntryReaderRef, read_next, read_root
from cython.cimports.fitlink.dwarf.forms import AttributeRef, address_of, string_of
from cython.cimports.fitlink.dwarf.ranges import RangeVector, read_ranges
from cython.cimports.fitlink.dwarf.sections import INFO, Sections
from cython.cimports.fitlink.dwarf.units import Unit, UnitRef, read_header
from cython.cimports.fitlink.native.bytes import text_to_bytes, to_bytes
from cython.cimports.fitlink.native.types import i64, u64


class Entry(NamedTuple):
    """An attribute is a number, a string or a block. A reference is an offset in .debug_info."""

    offset: int
    depth: int
    tag: int
    attributes: dict[int, int | bytes]
    ranges: list[tuple[int, int]]


def unit_offsets(sections: Sections) -> list[int]:
    offsets = []
    unit = cython.declare(Unit)
    unit.end = 0
    while unit.end < sections.spans[INFO].size:
        if read_header(sections, cython.address(unit), INFO, unit.end):
            offsets.append(unit.offset)
    return offsets


def read_entries(sections: Sections, unit_offset: u64, *, root_only: bool = False) -> list[Entry]:
    """Each entry is followed by its children, whose depth is one more."""
    unit, ranges = cython.declare(Unit), RangeVector(cython.NULL, 0, 0)
    reader = cython.cast(EntryReaderRef, sections.arena.allocate(cython.sizeof(EntryReader)))
    found = read_header(sections, cython.address(unit), INFO, unit_offset)
    found = found and read_root(sections, reader, cython.address(unit), True)
    entries = []
    while found:
        attributes = {}
        for i in range(reader.attributes.count):
            attribute = reader.attributes.data + i
            attributes[attribute.name] = _value(sections, cython.address(reader.unit), attribute)
        ranges.count = 0
        read_ranges(sections, reader, cython.address(ranges))
        pairs = [(ranges.data[i].start, ranges.data[i].end) for i in range(ranges.count)]
        tag = reader.abbreviation.tag
        entries.append(Entry(reader.offset, reader.depth, tag, attributes, pairs))
        found = not root_only and read_next(sections, reader)
    return entries


@cython.cfunc
def _value(sections: Sections, unit: UnitRef, attribute: AttributeRef) -> int | bytes:
    text = string_of(sections, unit, attribute)
    if text:
        return text_to_bytes(text)
    if attribute.data:
        return to_bytes(attribute.data, attribute.value)
    if attribute.form in (dwarf.FORM_SDATA, dwarf.FORM_IMPLICIT_CONST):
        return cython.cast(i64, attribute.value)
    if dwarf.FORM_REF1 <= attribute.form <= dwarf.FORM_REF_UDATA:
        return unit.offset + attribute.value
    return address_of(sections, unit, attribute)
