"""--gdb-index: the table with which gdb finds the unit that has a name or an address.

The format is version 7 of the one in gdb's manual (".gdb_index section format"). Version 8 would
promise that a type is listed under its type unit, and compilers list it under a compile unit.

    header, compile units, type units, address ranges, a hash table of names, the constant pool

The ranges come from the first entry of each unit, which even a skeleton of split DWARF has. The
names come from .debug_gnu_pubnames and .debug_gnu_pubtypes, which exist only for this purpose.
gdb trusts an index that has any names to have them all, so those of a unit that lacks the two
tables are then taken from its entries. An index with no names is quick to make, and gdb ignores it.
"""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import (
    EntryReader,
    EntryReaderRef,
    find_attribute,
    read_root,
)
from cython.cimports.fitlink.dwarf.ranges import RangeVector, RangeVectorRef, read_ranges
from cython.cimports.fitlink.dwarf.sections import (
    ABBREV,
    ADDR,
    GNU_PUBNAMES,
    GNU_PUBTYPES,
    INFO,
    RANGES,
    RNGLISTS,
    TO_THE_END,
    TYPES,
)
from cython.cimports.fitlink.dwarf.units import Unit, UnitRef, UnitVector, open_body, refuse
from cython.cimports.fitlink.native.atomics import set_flag, store_byte
from cython.cimports.fitlink.native.bytes import copy_bytes, read32, text_length, write32, write64
from cython.cimports.fitlink.native.cursor import Cursor, read_number, read_text, skip
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Words, u8, u32, u64
from cython.cimports.fitlink.passes.debug_info.entry_names import EntryNames
from cython.cimports.fitlink.passes.debug_info.names import NameRef, Names
from cython.cimports.fitlink.passes.debug_info.output_dwarf import OutputDwarf

from fitlink.diagnostics import Diagnostic, error, warning

NAME = b".gdb_index"
VERSION = cython.declare(u32, 7)
UNIT_BITS = cython.declare(u32, 24)  # Above them, a word of the pool says what kind a name is.
FEWEST_SLOTS = cython.declare(u64, 1024)
LARGEST = 1 << 32
HEADER_SIZE, UNIT_SIZE, TYPE_UNIT_SIZE, RANGE_SIZE, SLOT_SIZE = 24, 16, 24, 20, 8


def make_gdb_index(sections: OutputDwarf) -> list[Diagnostic]:
    units = Units(sections)
    if not units.compiled.count:
        sections.leave_out(NAME)
        return []
    if units.types.count and units.types.data.section != units.types.data[units.last_type].section:
        sections.leave_out(NAME)
        cause = "its format cannot hold the type units of both DWARF 4 and DWARF 5"
        return [warning("debug-index", f"there is no .gdb_index, since {cause}")]
    if units.compiled.count >> UNIT_BITS:
        raise error("too-large", f".gdb_index cannot hold {units.compiled.count} units")
    units.find_ranges()
    tables = NameTables(units)
    _write(units, Pool(tables.read()))
    sections.leave_out(b".debug_gnu_pubnames")
    sections.leave_out(b".debug_gnu_pubtypes")
    if units.has_source and not tables.tables.count:
        message = ".gdb_index has no names, so gdb will not use it"
        return [warning("debug-index", message, notes=["compile with -ggnu-pubnames"])]
    return []


@cython.final
@cython.cclass
class Units(Task):
    """The units of the output, and the addresses of each compile unit."""

    sections: OutputDwarf
    compiled: UnitVector
    types: UnitVector
    last_type: Index
    ranges: RangeVectorRef  # One for each compile unit.
    readers: EntryReaderRef  # One for each thread.
    has_source: cython.bint  # Whether any was compiled, and not assembled.

    def __init__(self, sections: OutputDwarf) -> None:
        self.sections = sections
        found = UnitVector(cython.NULL, 0, 0)
        sections.list_units(INFO, cython.address(found))
        sections.list_units(TYPES, cython.address(found))
        for i in range(found.count):
            is_type: cython.bint = found.data[i].type == dwarf.UT_TYPE
            units = cython.address(self.types) if is_type else cython.address(self.compiled)
            added = push(sections.arena, units, cython.sizeof(Unit))
            units.data[added] = found.data[i]
        self.last_type = self.types.count - 1

    def find_ranges(self) -> None:
        for section in (ABBREV, ADDR, RANGES, RNGLISTS):
            self.sections.prepare(section)
        arena, threads = self.sections.arena, self.sections.graph.thread_pool
        size: u64 = self.compiled.count * cython.sizeof(RangeVector)
        self.ranges = cython.cast(RangeVectorRef, arena.allocate(size))
        size = threads.size * cython.sizeof(EntryReader)
        self.readers = cython.cast(EntryReaderRef, arena.allocate(size))
        self.run(self.compiled.count, threads)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        reader = self.readers[worker]  # A copy, so that threads share no cache line.
        if read_root(self.sections, cython.address(reader), self.compiled.data + item, False):
            read_ranges(self.sections, cython.address(reader), self.ranges + item)
            _tidy(self.ranges + item, self.sections.first_code)
            language = find_attribute(cython.address(reader), dwarf.AT_LANGUAGE)
            if language and language.value != dwarf.LANG_ASSEMBLER:
                set_flag(cython.address(self.has_source))
        self.readers[worker] = reader
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def number_at(self, offset: u64) -> Index:
        """The number of the compile unit that starts at an offset, or else their count."""
        low: Index = 0
        high: Index = self.compiled.count
        while low < high:
            middle = (low + high) // 2
            if self.compiled.data[middle].offset == offset:
                return middle
            if self.compiled.data[middle].offset < offset:
                low = middle + 1
            else:
                high = middle
        return self.compiled.count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _tidy(ranges: RangeVectorRef, first_code: u64) -> cython.void:
    """Join neighbours, and drop what an earlier link with -r has moved to address 0."""
    kept: Index = 0
    for i in range(ranges.count):
        if ranges.data[i].start < first_code:
            continue
        if kept and ranges.data[kept - 1].end == ranges.data[i].start:
            ranges.data[kept - 1].end = ranges.data[i].end
        else:
            ranges.data[kept] = ranges.data[i]
            kept += 1
    ranges.count = kept


@cython.final
@cython.cclass
class NameTables(Task):
    """Reads the compiler's tables twice: to count their names, and then to fill in the rows.

    A table is that of DWARF 4's .debug_pubnames, with a byte before each name for its kind.
    """

    sections: OutputDwarf
    units: Units
    tables: UnitVector
    has_table: Bytes  # By compile unit.
    others: EntryNames  # Of the units that have none.
    rows: Words  # For each table and each of those, the count of names and then their first row.
    names: Names
    is_counted: cython.bint

    def __init__(self, units: Units) -> None:
        self.sections, self.units = units.sections, units
        self.sections.list_units(GNU_PUBNAMES, cython.address(self.tables))
        self.sections.list_units(GNU_PUBTYPES, cython.address(self.tables))
        self.has_table = self.sections.arena.allocate(units.compiled.count)
        size: u64 = (self.tables.count + units.compiled.count) * cython.sizeof(u64)
        self.rows = cython.cast(Words, self.sections.arena.allocate(size))

    def read(self) -> Names:
        graph = self.sections.graph
        self.run(self.tables.count, graph.thread_pool)
        count: Index = self.tables.count
        if count:
            self.others = EntryNames(self.sections)
            self.others.read(cython.address(self.units.compiled), self.has_table)
            for i in range(self.units.compiled.count):
                self.rows[count + i] = self.others.counts[i]
            count += self.units.compiled.count
        total: u64 = 0
        for i in range(count):
            self.rows[i], total = total + 1, total + self.rows[i]
        self.names, self.is_counted = Names(graph, total), True
        self.run(count, graph.thread_pool)
        self.names.group()
        return self.names

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        if item < self.tables.count:
            return self.read_table(item)
        # These names are given no kind, so gdb looks in their unit for any.
        unit: Index = item - self.tables.count
        text = self.others.texts[unit].data
        for row in range(self.rows[item], self.rows[item] + self.others.counts[unit]):
            self.names.set_text(row, text, text_length(text))
            self.names.rows[row].value = unit
            text += self.names.rows[row].size + 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_table(self, item: Index) -> cython.int:
        table: Unit = self.tables.data[item]
        body = cython.declare(Cursor)
        cursor = cython.address(body)
        open_body(self.sections, cython.address(table), cursor, 2 * table.offset_size)
        unit = self.units.number_at(read_number(cursor, table.offset_size))
        if not skip(cursor, table.offset_size) or unit == self.units.compiled.count:
            refuse(self.sections, cython.address(table), "a table of names belongs to no unit")
        store_byte(self.has_table + unit, True)
        table.body = cursor.offset  # The rest has no relocations, and so is not copied.
        open_body(self.sections, cython.address(table), cursor, TO_THE_END)
        row: u64 = self.rows[item]
        while cursor.offset < cursor.end and read_number(cursor, table.offset_size):
            kind = read_number(cursor, 1)
            start = cursor.offset
            text = read_text(cursor)
            if self.is_counted:
                self.names.set_text(row, text, cursor.offset - start - 1)
                self.names.rows[row].value = kind << UNIT_BITS | unit
            row += 1
        if cursor.failed:
            refuse(self.sections, cython.address(table), "a table of names is cut short")
        self.rows[item] = row
        return 0


@cython.final
@cython.cclass
class Pool(Task):
    """The constant pool: for each name the units that have it, and then the names themselves."""

    names: Names
    lists: Indices  # By name, the offset of its list of units,
    texts: Indices  # that of its text,
    hashes: Indices  # and gdb's hash of it.
    size: u64
    data: Bytes

    def __init__(self, names: Names) -> None:
        self.names = names
        count: u64 = names.firsts.count
        self.lists = cython.cast(Indices, names.graph.arena.allocate(3 * count * 4))
        self.texts, self.hashes = self.lists + count, self.lists + 2 * count
        for i in range(count):
            self.lists[i] = self.size
            self.size += 4 + 4 * cython.cast(u64, self.first(i).count)
        for i in range(count):
            self.texts[i] = self.size
            self.size += self.first(i).size + 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def first(self, number: Index) -> NameRef:
        return self.names.rows + self.names.firsts.data[number]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            name = self.first(i)
            self.hashes[i] = _hash(name.text, name.size)
            copy_bytes(self.data + self.texts[i], name.text, name.size)
            place = self.data + self.lists[i]
            write32(place, name.count)
            while name != self.names.rows:
                place += 4
                write32(place, name.value)
                name = self.names.rows + name.next
        return 0

    @cython.cfunc
    def write(self, slots: Bytes, slot_count: u64) -> None:
        """Write the hash table, and the pool after it. No text is at 0, so 0 is a free slot."""
        self.data = slots + 8 * slot_count
        self.run_on_rows(self.names.firsts.count, self.names.graph.thread_pool)
        mask: u64 = slot_count - 1
        for i in range(self.names.firsts.count):
            slot: u64 = self.hashes[i] & mask
            step: u64 = self.hashes[i] * 17 & mask | 1
            while read32(slots + 8 * slot):
                slot = (slot + step) & mask
            write32(slots + 8 * slot, self.texts[i])
            write32(slots + 8 * slot + 4, self.lists[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _hash(text: Bytes, size: u64) -> u32:
    value: u32 = 0
    for i in range(size):
        letter: u8 = text[i] + (32 if ord("A") <= text[i] <= ord("Z") else 0)
        value = value * 67 + letter - 113
    return value


@cython.cfunc
def _write(units: Units, pool: Pool) -> None:
    range_count: u64 = 0
    for i in range(units.compiled.count):
        range_count += units.ranges[i].count
    slot_count: u64 = FEWEST_SLOTS
    while 3 * slot_count < 4 * cython.cast(u64, pool.names.firsts.count):
        slot_count *= 2
    sizes = [
        HEADER_SIZE,
        UNIT_SIZE * units.compiled.count,
        TYPE_UNIT_SIZE * units.types.count,
        RANGE_SIZE * range_count,
        SLOT_SIZE * slot_count,
    ]
    size = sum(sizes) + pool.size
    if size >= LARGEST:
        raise error("too-large", f".gdb_index would be {size} bytes, and its limit is {LARGEST}")
    place = units.sections.replace(NAME, size)
    for word in [VERSION, *[sum(sizes[:count]) for count in range(1, 6)]]:
        write32(place, word)
        place += 4
    pool.write(_write_units(units, place), slot_count)


@cython.cfunc
def _write_units(units: Units, place: Bytes) -> Bytes:
    unit: UnitRef
    for i in range(units.compiled.count):
        unit = units.compiled.data + i
        write64(place, unit.offset)
        write64(place + 8, unit.end - unit.offset)
        place += 16
    for i in range(units.types.count):
        unit = units.types.data + i
        write64(place, unit.offset)
        write64(place + 8, unit.type_offset)
        write64(place + 16, unit.signature)
        place += 24
    for i in range(units.compiled.count):
        for j in range(units.ranges[i].count):
            write64(place, units.ranges[i].data[j].start)
            write64(place + 8, units.ranges[i].data[j].end)
            write32(place + 16, i)
            place += 20
    return place
