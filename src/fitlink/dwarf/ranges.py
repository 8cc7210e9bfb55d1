"""The addresses that an entry covers (section 2.17, and that of DWARF 4 for .debug_ranges)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import EntryReaderRef, find_attribute
from cython.cimports.fitlink.dwarf.forms import LONGEST_LEB128, address_of, is_address, table_entry
from cython.cimports.fitlink.dwarf.ranges import Range, RangeVectorRef
from cython.cimports.fitlink.dwarf.sections import ADDR, RANGES, RNGLISTS, Sections
from cython.cimports.fitlink.dwarf.units import UnitRef, is_tombstone, refuse
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef, read_number, read_uleb
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Index, Words, u64

WINDOW = cython.declare(u64, 512)  # A list has no length, so this much is opened at a time.


def read_ranges(sections: Sections, reader: EntryReaderRef, ranges: RangeVectorRef) -> cython.int:
    """Add the ranges of the reader's entry, but for those that are empty or marked as dropped."""
    unit = cython.address(reader.unit)
    listed = find_attribute(reader, dwarf.AT_RANGES)
    low, high = find_attribute(reader, dwarf.AT_LOW_PC), find_attribute(reader, dwarf.AT_HIGH_PC)
    if listed:
        offset = listed.value
        if listed.form == dwarf.FORM_RNGLISTX:
            base = unit.rnglists_base
            offset = base + table_entry(sections, unit, RNGLISTS, base, offset)
        return _read_list(sections, unit, offset, ranges)
    if low and high:
        start, end = address_of(sections, unit, low), address_of(sections, unit, high)
        _add(sections, unit, ranges, start, end if is_address(high.form) else start + end)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_list(
    sections: Sections, unit: UnitRef, offset: u64, ranges: RangeVectorRef
) -> cython.int:
    section: Index = RNGLISTS if unit.version == 5 else RANGES
    window = Cursor(cython.NULL, offset, offset, False)
    cursor = cython.address(window)
    base = unit.base_address
    goes_on: cython.int = 1
    while goes_on:
        if cursor.end - cursor.offset <= 2 * LONGEST_LEB128:
            sections.open(cursor, section, cursor.offset, WINDOW)
        if section == RNGLISTS:
            goes_on = _read_entry(sections, unit, cursor, cython.address(base), ranges)
        else:
            goes_on = _read_pair(sections, unit, cursor, cython.address(base), ranges)
        if cursor.failed:
            refuse(sections, unit, "a list of address ranges is cut short")
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_pair(
    sections: Sections, unit: UnitRef, cursor: CursorRef, base: Words, ranges: RangeVectorRef
) -> cython.int:
    start = read_number(cursor, unit.address_size)
    end = read_number(cursor, unit.address_size)
    if sign_extend(start, 8 * unit.address_size) == -1:
        base[0] = end
    elif not is_tombstone(unit, base[0]):
        _add(sections, unit, ranges, base[0] + start, base[0] + end)
    return start != 0 or end != 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_entry(
    sections: Sections, unit: UnitRef, cursor: CursorRef, base: Words, ranges: RangeVectorRef
) -> cython.int:
    kind = read_number(cursor, 1)
    if kind == dwarf.RLE_END_OF_LIST:
        return 0
    if kind > dwarf.RLE_START_LENGTH:
        refuse(sections, unit, "a list of address ranges has an unknown kind of entry")
    if kind == dwarf.RLE_OFFSET_PAIR:
        start = read_uleb(cursor)
        end = read_uleb(cursor)
        if not is_tombstone(unit, base[0]):
            _add(sections, unit, ranges, base[0] + start, base[0] + end)
        return 1
    is_indexed: cython.bint = kind <= dwarf.RLE_STARTX_LENGTH
    start = _read_address(sections, unit, cursor, is_indexed)
    if kind in (dwarf.RLE_BASE_ADDRESSX, dwarf.RLE_BASE_ADDRESS):
        base[0] = start
    elif kind in (dwarf.RLE_STARTX_LENGTH, dwarf.RLE_START_LENGTH):
        _add(sections, unit, ranges, start, start + read_uleb(cursor))
    else:
        _add(sections, unit, ranges, start, _read_address(sections, unit, cursor, is_indexed))
    return 1


@cython.cfunc
@cython.nogil
@cython.exceptval(0, check=True)
def _read_address(
    sections: Sections, unit: UnitRef, cursor: CursorRef, is_indexed: cython.bint
) -> u64:
    if is_indexed:
        return table_entry(sections, unit, ADDR, unit.addr_base, read_uleb(cursor))
    return read_number(cursor, unit.address_size)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _add(
    sections: Sections, unit: UnitRef, ranges: RangeVectorRef, start: u64, end: u64
) -> cython.int:
    if start < end and not is_tombstone(unit, start):
        added = push(sections.arena, ranges, cython.sizeof(Range))
        ranges.data[added] = Range(start, end)
    return 0
