"""The value of an attribute, in each of its forms (sections 7.5.5 and 7.5.6)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.forms import LEB128, UNBOUNDED, UNKNOWN, AttributeRef
from cython.cimports.fitlink.dwarf.sections import (
    ADDR,
    LINE_STR,
    STR,
    STR_OFFSETS,
    TO_THE_END,
    Sections,
)
from cython.cimports.fitlink.dwarf.units import UnitRef, refuse
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    CursorRef,
    read_bytes,
    read_number,
    read_sleb,
    read_text,
    read_uleb,
)
from cython.cimports.fitlink.native.types import Bytes, Index, u32, u64


def form_size(unit: UnitRef, form: u32) -> cython.int:
    if form in (dwarf.FORM_FLAG_PRESENT, dwarf.FORM_IMPLICIT_CONST):
        return 0
    if form in (dwarf.FORM_DATA1, dwarf.FORM_REF1, dwarf.FORM_FLAG):
        return 1
    if form in (dwarf.FORM_DATA2, dwarf.FORM_REF2):
        return 2
    if form in (dwarf.FORM_DATA4, dwarf.FORM_REF4, dwarf.FORM_REF_SUP4):
        return 4
    if form in (dwarf.FORM_DATA8, dwarf.FORM_REF8, dwarf.FORM_REF_SIG8, dwarf.FORM_REF_SUP8):
        return 8
    if form == dwarf.FORM_DATA16:
        return 16
    if dwarf.FORM_STRX1 <= form <= dwarf.FORM_ADDRX4:
        return 1 + (form - dwarf.FORM_STRX1) % 4
    if form == dwarf.FORM_ADDR or (form == dwarf.FORM_REF_ADDR and unit.version == 2):
        return unit.address_size
    if form in (dwarf.FORM_STRP, dwarf.FORM_LINE_STRP, dwarf.FORM_SEC_OFFSET, dwarf.FORM_REF_ADDR):
        return unit.offset_size
    if form in (dwarf.FORM_STRP_SUP, dwarf.FORM_GNU_REF_ALT, dwarf.FORM_GNU_STRP_ALT):
        return unit.offset_size
    if form in (dwarf.FORM_SDATA, dwarf.FORM_UDATA, dwarf.FORM_REF_UDATA):
        return LEB128
    if form in (dwarf.FORM_STRX, dwarf.FORM_ADDRX, dwarf.FORM_LOCLISTX, dwarf.FORM_RNGLISTX):
        return LEB128
    if form in (dwarf.FORM_GNU_ADDR_INDEX, dwarf.FORM_GNU_STR_INDEX):
        return LEB128
    if form in (dwarf.FORM_BLOCK1, dwarf.FORM_BLOCK2, dwarf.FORM_BLOCK4, dwarf.FORM_BLOCK):
        return UNBOUNDED
    if form in (dwarf.FORM_EXPRLOC, dwarf.FORM_STRING, dwarf.FORM_INDIRECT):
        return UNBOUNDED
    return UNKNOWN


def read_value(
    sections: Sections, unit: UnitRef, cursor: CursorRef, attribute: AttributeRef
) -> cython.int:
    """Fill in an attribute that is a copy of its abbreviation's. The caller checks the cursor."""
    while attribute.form == dwarf.FORM_INDIRECT:
        attribute.form = read_uleb(cursor)
    form = attribute.form
    size = form_size(unit, form)
    if 0 < size <= 8:
        attribute.value = read_number(cursor, size)
    elif form == dwarf.FORM_SDATA:
        attribute.value = read_sleb(cursor)
    elif size == LEB128:
        attribute.value = read_uleb(cursor)
    elif form == dwarf.FORM_FLAG_PRESENT:
        attribute.value = 1
    elif form == dwarf.FORM_STRING:
        attribute.data = read_text(cursor)
    elif size == UNKNOWN:
        refuse(sections, unit, "an attribute's form is unknown")
    elif size:
        attribute.value = _block_size(cursor, form)
        attribute.data = read_bytes(cursor, attribute.value)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _block_size(cursor: CursorRef, form: u32) -> u64:
    if form == dwarf.FORM_DATA16:
        return 16
    if form in (dwarf.FORM_BLOCK, dwarf.FORM_EXPRLOC):
        return read_uleb(cursor)
    if form == dwarf.FORM_BLOCK1:
        return read_number(cursor, 1)
    return read_number(cursor, 2 if form == dwarf.FORM_BLOCK2 else 4)


def is_address(form: u32) -> cython.bint:
    if dwarf.FORM_ADDRX1 <= form <= dwarf.FORM_ADDRX4:
        return True
    return form in (dwarf.FORM_ADDR, dwarf.FORM_ADDRX, dwarf.FORM_GNU_ADDR_INDEX)


def table_entry(sections: Sections, unit: UnitRef, section: Index, base: u64, index: u64) -> u64:
    """An address from .debug_addr, or an offset from a table in another section."""
    size: u64 = unit.address_size if section == ADDR else unit.offset_size
    cursor = cython.declare(Cursor)
    sections.open(cython.address(cursor), section, base + index * size, size)
    value = read_number(cython.address(cursor), size)
    if cursor.failed:
        refuse(sections, unit, "an index lies outside its table")
    return value


def address_of(sections: Sections, unit: UnitRef, attribute: AttributeRef) -> u64:
    if attribute.form == dwarf.FORM_ADDR or not is_address(attribute.form):
        return attribute.value
    return table_entry(sections, unit, ADDR, unit.addr_base, attribute.value)


def string_at(sections: Sections, unit: UnitRef, section: Index, offset: u64) -> Bytes:
    cursor = cython.declare(Cursor)
    sections.open(cython.address(cursor), section, offset, TO_THE_END)
    text = read_text(cython.address(cursor))
    if cursor.failed:
        refuse(sections, unit, "a string lies outside its section")
    return text


def string_of(sections: Sections, unit: UnitRef, attribute: AttributeRef) -> Bytes:
    """NULL if the attribute is not a string, or is one in another file."""
    form, offset = attribute.form, attribute.value
    if form == dwarf.FORM_STRING:
        return attribute.data
    if form == dwarf.FORM_LINE_STRP:
        return string_at(sections, unit, LINE_STR, offset)
    is_index: cython.bint = form in (dwarf.FORM_STRX, dwarf.FORM_GNU_STR_INDEX)
    if is_index or dwarf.FORM_STRX1 <= form <= dwarf.FORM_STRX4:
        offset = table_entry(sections, unit, STR_OFFSETS, unit.str_offsets_base, offset)
    elif form != dwarf.FORM_STRP:
        return cython.cast(Bytes, cython.NULL)
    return string_at(sections, unit, STR, offset)
