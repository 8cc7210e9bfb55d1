"""The entries of a unit, in the order that they are stored (section 7.5.2)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.abbreviations import find_abbreviation, read_abbreviations
from cython.cimports.fitlink.dwarf.entries import EntryReaderRef
from cython.cimports.fitlink.dwarf.forms import (
    LEB128,
    LONGEST_LEB128,
    Attribute,
    AttributeRef,
    address_of,
    form_size,
    read_value,
)
from cython.cimports.fitlink.dwarf.sections import ABBREV, TO_THE_END, Sections
from cython.cimports.fitlink.dwarf.units import UnitRef, open_body, refuse
from cython.cimports.fitlink.native.cursor import read_uleb
from cython.cimports.fitlink.native.types import u32, u64


def read_root(
    sections: Sections, reader: EntryReaderRef, unit: UnitRef, goes_on: cython.bint
) -> cython.int:
    """Read a unit's first entry, or return 0 if it has none.

    Unless the caller `goes_on` to the others, a link is spared relocating them.
    """
    cursor = cython.address(reader.cursor)
    if not reader.table.rows.count or unit.abbreviations != reader.unit.abbreviations:
        sections.open(cursor, ABBREV, unit.abbreviations, TO_THE_END)
        read_abbreviations(sections, unit, cursor, cython.address(reader.table))
    reader.unit = unit[0]
    reader.depth, reader.abbreviation = 0, cython.NULL
    size: u64 = TO_THE_END
    if not goes_on:
        size = _longest_root(sections, reader)
    open_body(sections, unit, cursor, size)
    if not read_next(sections, reader):
        return 0
    _note_bases(sections, reader)
    return 1


def read_next(sections: Sections, reader: EntryReaderRef) -> cython.int:
    """Move to the next entry, or return 0 at the end of the unit."""
    cursor, unit = cython.address(reader.cursor), cython.address(reader.unit)
    if reader.abbreviation and reader.abbreviation.has_children:
        reader.depth += 1
    code: u64 = 0
    while not code:
        if cursor.offset == cursor.end:
            return 0
        reader.offset = cursor.offset
        code = read_uleb(cursor)
        if not code and reader.depth:
            reader.depth -= 1
    row = find_abbreviation(sections, unit, cython.address(reader.table), code)
    reader.attributes.count = 0
    sections.arena.grow(cython.address(reader.attributes), cython.sizeof(Attribute), row.count)
    for i in range(row.count):
        reader.attributes.data[i] = reader.table.attributes.data[row.first + i]
        read_value(sections, unit, cursor, reader.attributes.data + i)
    if cursor.failed:
        refuse(sections, unit, "an entry is cut short")
    reader.abbreviation, reader.attributes.count = row, row.count
    return 1


def find_attribute(reader: EntryReaderRef, name: u32) -> AttributeRef:
    for i in range(reader.attributes.count):
        if reader.attributes.data[i].name == name:
            return reader.attributes.data + i
    return cython.cast(AttributeRef, cython.NULL)


@cython.cfunc
@cython.nogil
@cython.exceptval(0, check=True)
def _longest_root(sections: Sections, reader: EntryReaderRef) -> u64:
    """The most bytes that the first entry can take, going by its abbreviation."""
    cursor, unit = cython.address(reader.cursor), cython.address(reader.unit)
    open_body(sections, unit, cursor, LONGEST_LEB128)
    code = read_uleb(cursor)
    if not code:
        return 0
    row = find_abbreviation(sections, unit, cython.address(reader.table), code)
    total: u64 = LONGEST_LEB128
    for i in range(row.first, row.first + row.count):
        size = form_size(unit, reader.table.attributes.data[i].form)
        if size < 0 and size != LEB128:
            return cython.cast(u64, TO_THE_END)
        total += LONGEST_LEB128 if size == LEB128 else size
    return total


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _note_bases(sections: Sections, reader: EntryReaderRef) -> cython.int:
    unit = cython.address(reader.unit)
    for i in range(reader.attributes.count):
        attribute = reader.attributes.data + i
        if attribute.name in (dwarf.AT_ADDR_BASE, dwarf.AT_GNU_ADDR_BASE):
            unit.addr_base = attribute.value
        elif attribute.name == dwarf.AT_RNGLISTS_BASE:
            unit.rnglists_base = attribute.value
        elif attribute.name == dwarf.AT_STR_OFFSETS_BASE:
            unit.str_offsets_base = attribute.value
    low = find_attribute(reader, dwarf.AT_LOW_PC)
    if low:
        unit.base_address = address_of(sections, unit, low)
    return 0
