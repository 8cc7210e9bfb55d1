"""Correcting .debug_info, the lists of ranges and locations that it names, and .debug_aranges."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import EntryReader, find_attribute, read_next, read_root
from cython.cimports.fitlink.dwarf.forms import (
    LEB128,
    Attribute,
    AttributeRef,
    address_of,
    form_size,
    is_address,
    read_value,
    table_entry,
)
from cython.cimports.fitlink.dwarf.sections import ADDR, INFO, Sections
from cython.cimports.fitlink.dwarf.units import Unit, UnitRef, read_header, read_length, refuse
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef, read_number, read_uleb, skip
from cython.cimports.fitlink.native.types import Index, u64
from cython.cimports.fitlink.shrink.debug_info.tables import AS_LEB128, Table

AT_LOCATION = cython.declare(Index, 0x02)
AT_FRAME_BASE = cython.declare(Index, 0x40)
AT_ENTRY_PC = cython.declare(Index, 0x52)
AT_LOCLISTS_BASE = cython.declare(Index, 0x8C)
AT_GNU_DWO_NAME = cython.declare(Index, 0x2130)
# A list of locations has one more kind of entry than a list of ranges, here among the others,
LLE_DEFAULT_LOCATION = cython.declare(u64, 5)
LLE_GNU_VIEW_PAIR = cython.declare(u64, 9)  # and gcc adds this.


@cython.final
@cython.cclass
class Entries:
    sections: Sections
    tables: dict[bytes, Table]
    info: Table
    reader: EntryReader
    unit: UnitRef
    loclists_base: u64
    is_split = cython.declare(cython.bint, visibility="readonly")  # Whether a .dwo has the rest.

    def __init__(self, sections: Sections, tables: dict[bytes, Table]) -> None:
        self.sections, self.tables, self.info = sections, tables, tables[b".debug_info"]
        self.unit = cython.address(self.reader.unit)

    def correct(self) -> None:
        reader = cython.address(self.reader)
        header = cython.declare(Unit)
        header.end = 0
        while header.end < self.info.size:
            if not read_header(self.sections, cython.address(header), INFO, header.end):
                continue
            if not read_root(self.sections, reader, cython.address(header), True):
                continue
            self.is_split |= header.type == dwarf.UT_SKELETON
            self.is_split |= find_attribute(reader, AT_GNU_DWO_NAME) != cython.NULL
            base = find_attribute(reader, AT_LOCLISTS_BASE)
            self.loclists_base = base.value if base else 0
            self.correct_entry()
            while read_next(self.sections, reader):
                self.correct_entry()
        _correct_aranges(self.tables[b".debug_aranges"])

    @cython.cfunc
    def correct_entry(self) -> None:
        for i in range(self.reader.attributes.count):
            attribute = self.reader.attributes.data + i
            name, form = attribute.name, attribute.form
            is_offset = form == dwarf.FORM_SEC_OFFSET or (
                self.unit.version < 4 and form in (dwarf.FORM_DATA4, dwarf.FORM_DATA8)
            )
            if name in (dwarf.AT_HIGH_PC, AT_ENTRY_PC) and not is_address(form):
                self.correct_size(i)
            elif name == dwarf.AT_RANGES:
                self.correct_list(attribute, False)
            elif form == dwarf.FORM_LOCLISTX or (
                is_offset and name in (AT_LOCATION, AT_FRAME_BASE)
            ):
                self.correct_list(attribute, True)

    @cython.cfunc
    def correct_size(self, position: Index) -> None:
        reader = cython.address(self.reader)
        low = find_attribute(reader, dwarf.AT_LOW_PC)
        size = form_size(self.unit, reader.attributes.data[position].form)
        if not low or not (0 < size <= 8 or size == LEB128):
            return
        body = cython.declare(Cursor)
        cursor = cython.address(body)
        self.info.open(cursor, reader.offset)
        read_uleb(cursor)
        for i in range(position + 1):
            earlier: Attribute = reader.table.attributes.data[reader.abbreviation.first + i]
            if i < position:
                read_value(self.sections, self.unit, cursor, cython.address(earlier))
        if earlier.form == dwarf.FORM_INDIRECT:
            read_uleb(cursor)
        self.info.correct(cursor, max(size, AS_LEB128), address_of(self.sections, self.unit, low))

    @cython.cfunc
    def correct_list(self, attribute: AttributeRef, of_locations: cython.bint) -> None:
        body = cython.declare(Cursor)
        cursor = cython.address(body)
        table: Table
        if self.unit.version < 5:
            table = self.tables[b".debug_loc" if of_locations else b".debug_ranges"]
        else:
            table = self.tables[b".debug_loclists" if of_locations else b".debug_rnglists"]
        if not table.size:
            return  # A script discards it.
        offset = attribute.value
        if attribute.form in (dwarf.FORM_LOCLISTX, dwarf.FORM_RNGLISTX):
            base = self.loclists_base if of_locations else self.unit.rnglists_base
            table.open(cursor, base + offset * self.unit.offset_size)
            offset = base + read_number(cursor, self.unit.offset_size)
        table.open(cursor, offset)
        if self.unit.version < 5:
            self.correct_pairs(table, cursor, of_locations)
        else:
            self.correct_entries(table, cursor, of_locations)
        if cursor.failed:
            refuse(self.sections, self.unit, "a list of ranges or locations is malformed")

    @cython.cfunc
    def correct_pairs(self, table: Table, cursor: CursorRef, of_locations: cython.bint) -> None:
        """The lists of DWARF 2 to 4."""
        base, size = self.unit.base_address, self.unit.address_size
        while not cursor.failed:
            offset = cursor.offset
            start, end = read_number(cursor, size), read_number(cursor, size)
            if not table.is_relocated(offset):
                if not start and not end:
                    return
                if start == ~cython.cast(u64, 0) >> 64 - 8 * size:
                    base = end
                    continue
            if base and not cursor.failed:
                cursor.offset = offset
                table.correct(cursor, size, base)
                table.correct(cursor, size, base)
                is_empty = table.moves.new_address(base + end) == table.moves.new_address(base)
                if is_empty and not table.is_relocated(offset):  # Two zeros would end the list.
                    table.corrected[offset] = table.corrected[offset + size] = 1
            skip(cursor, read_number(cursor, 2) if of_locations else 0)

    @cython.cfunc
    def correct_entries(self, table: Table, cursor: CursorRef, of_locations: cython.bint) -> None:
        base, size = self.unit.base_address, self.unit.address_size
        while kind := read_number(cursor, 1):
            if of_locations and kind in (LLE_DEFAULT_LOCATION, LLE_GNU_VIEW_PAIR):
                first = read_uleb(cursor)
                read_uleb(cursor) if kind == LLE_GNU_VIEW_PAIR else skip(cursor, first)
                continue
            kind -= of_locations and kind > LLE_DEFAULT_LOCATION
            if kind in (dwarf.RLE_BASE_ADDRESSX, dwarf.RLE_BASE_ADDRESS):
                base = (
                    read_number(cursor, size)
                    if kind == dwarf.RLE_BASE_ADDRESS
                    else self.indexed(cursor)
                )
                continue
            if kind == dwarf.RLE_OFFSET_PAIR:
                table.correct(cursor, AS_LEB128, base)
                table.correct(cursor, AS_LEB128, base)
            elif kind == dwarf.RLE_STARTX_LENGTH:
                table.correct(cursor, AS_LEB128, self.indexed(cursor))
            elif kind == dwarf.RLE_START_LENGTH:
                table.correct(cursor, AS_LEB128, read_number(cursor, size))
            elif kind == dwarf.RLE_STARTX_ENDX:
                read_uleb(cursor)
                read_uleb(cursor)
            elif kind == dwarf.RLE_START_END:
                skip(cursor, 2 * size)
            else:
                cursor.failed = True
                return
            skip(cursor, read_uleb(cursor) if of_locations else 0)

    @cython.cfunc
    def indexed(self, cursor: CursorRef) -> u64:
        return table_entry(self.sections, self.unit, ADDR, self.unit.addr_base, read_uleb(cursor))


@cython.cfunc
def _correct_aranges(table: Table) -> None:
    body = cython.declare(Cursor)
    cursor = cython.address(body)
    unit = cython.declare(Unit)
    table.open(cursor, 0)
    while cursor.offset < table.size:
        start = cursor.offset
        length = read_length(cursor, cython.address(unit))
        end: u64 = cursor.offset + min(length, table.size - cursor.offset)
        skip(cursor, 2 + unit.offset_size)
        size = read_number(cursor, 2)  # Of an address, and then of a segment, which must be 0.
        if length and size in (4, 8):
            skip(cursor, -(cursor.offset - start) % (2 * size))
            while cursor.offset + 2 * size <= end and not cursor.failed:
                table.correct(cursor, size, read_number(cursor, size))
        cursor.offset = end
