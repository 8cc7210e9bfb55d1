"""--debug-names: merging the inputs' name indexes into one (DWARF 5, section 6.1.1).

Without this, .debug_names is an index for each object, and a debugger searches them in turn.

    header, units, type units, buckets, hashes, strings, offsets of entries, abbreviations, entries

A merged entry names its unit, which an index of one unit leaves unsaid. The entries for a type
unit are left out if another object's copy of that unit was kept.
"""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.abbreviations import (
    AbbreviationRef,
    find_abbreviation,
    read_abbreviations,
)
from cython.cimports.fitlink.dwarf.forms import Attribute, AttributeRef, read_value, string_at
from cython.cimports.fitlink.dwarf.sections import INFO, NAMES, STR, TO_THE_END
from cython.cimports.fitlink.dwarf.units import UnitVector, open_body, refuse
from cython.cimports.fitlink.native.bytes import (
    copy_bytes,
    read32,
    read64,
    span_of,
    text_length,
    to_bytes,
    write32,
)
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    CursorRef,
    read_bytes,
    read_number,
    read_uleb,
    skip,
)
from cython.cimports.fitlink.native.memory import Vector, VectorRef, push_index
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Span, Words, u64
from cython.cimports.fitlink.passes.debug_info.debug_names import (
    DROPPED,
    NameIndex,
    NameIndexRef,
    Run,
    RunRef,
)
from cython.cimports.fitlink.passes.debug_info.names import Names
from cython.cimports.fitlink.passes.debug_info.output_dwarf import OutputDwarf

from fitlink.diagnostics import error

NAME = b".debug_names"
VERSION = 5
LARGEST = 0xFFFF_FFF0
NAMES_IN_A_BUCKET = 2


def merge_name_indexes(sections: OutputDwarf) -> None:
    indexes = NameIndexes(sections)
    if indexes.count:
        Merger(indexes).write()


@cython.final
@cython.cclass
class NameIndexes(Task):
    """The inputs' indexes, with new numbers for their units and abbreviations."""

    sections: OutputDwarf
    rows: NameIndexRef
    count: Index
    name_count: u64
    units: list[int]  # The offsets of the compile units,
    local_types: list[int]  # those of the type units,
    foreign_types: list[int]  # and the signatures of the type units in .dwo files.
    number_size: u64  # The size of a unit's number in an entry.
    abbreviations: dict[bytes, int]

    def __init__(self, sections: OutputDwarf) -> None:
        self.sections = sections
        found = UnitVector(cython.NULL, 0, 0)
        sections.list_units(NAMES, cython.address(found))
        self.count = found.count
        size: u64 = found.count * cython.sizeof(NameIndex)
        self.rows = cython.cast(NameIndexRef, sections.arena.allocate(size))
        for i in range(found.count):
            self.rows[i].unit = found.data[i]
        self.run(self.count, sections.graph.thread_pool)
        self.number_units()
        most = max(len(self.units), len(self.local_types) + len(self.foreign_types))
        self.number_size = 2 if most <= 0xFFFF else 4
        self.abbreviations = {}
        for i in range(self.count):
            self.number_abbreviations(self.rows + i)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        index = self.rows + item
        unit, cursor = cython.address(index.unit), cython.address(index.pool)
        if unit.version != 5:
            refuse(self.sections, unit, "a name index is not of version 5")
        open_body(self.sections, unit, cursor, TO_THE_END)
        skip(cursor, 2)
        index.unit_count = read_number(cursor, 4)
        index.local_count = read_number(cursor, 4)
        index.foreign_count = read_number(cursor, 4)
        bucket_count = read_number(cursor, 4)
        index.name_count = read_number(cursor, 4)
        table_size = read_number(cursor, 4)
        size: u64 = (read_number(cursor, 4) + 3) // 4 * 4
        index.augmentation = Span(read_bytes(cursor, size), size)
        index.units = read_bytes(cursor, index.unit_count * unit.offset_size)
        index.local_types = read_bytes(cursor, index.local_count * unit.offset_size)
        index.foreign_types = read_bytes(cursor, index.foreign_count * 8)
        if bucket_count:
            skip(cursor, bucket_count * 4)
            index.hashes = read_bytes(cursor, index.name_count * 4)
        index.strings = read_bytes(cursor, index.name_count * unit.offset_size)
        index.entry_offsets = read_bytes(cursor, index.name_count * unit.offset_size)
        table = Cursor(read_bytes(cursor, table_size), 0, table_size, False)
        if cursor.failed:
            refuse(self.sections, unit, "a name index is cut short")
        index.pool = Cursor(cursor.origin + cursor.offset, 0, cursor.end - cursor.offset, False)
        abbreviations = cython.address(index.abbreviations)
        return read_abbreviations(self.sections, unit, cython.address(table), abbreviations)

    @cython.cfunc
    def number_units(self) -> None:
        self.units, self.local_types, self.foreign_types = [], [], []
        for i in range(self.count):
            index = self.rows + i
            index.first_unit, index.first_row = len(self.units), self.name_count + 1
            self.name_count += index.name_count
            self.units += [_offset_in(index, index.units, j) for j in range(index.unit_count)]
            size: u64 = 4 * (index.local_count + index.foreign_count)
            index.type_numbers = cython.cast(Indices, self.sections.arena.allocate(size))
            for j in range(index.local_count):
                self.number_local_type(index, j)
        for i in range(self.count):
            index = self.rows + i
            for j in range(index.foreign_count):
                number = len(self.local_types) + len(self.foreign_types)
                index.type_numbers[index.local_count + j] = number
                self.foreign_types.append(read64(index.foreign_types + 8 * j))

    @cython.cfunc
    def number_local_type(self, index: NameIndexRef, position: u64) -> None:
        self.sections.prepare(INFO)
        offset = _offset_in(index, index.local_types, position)
        kept = self.sections.input_at(INFO, offset)
        index.type_numbers[position] = DROPPED
        if kept and kept.file == self.sections.input_at(NAMES, index.unit.offset).file:
            index.type_numbers[position] = len(self.local_types)
            self.local_types.append(offset)

    @cython.cfunc
    def number_abbreviations(self, index: NameIndexRef) -> None:
        table = cython.address(index.abbreviations)
        index.codes = cython.cast(Indices, self.sections.arena.allocate(4 * table.rows.count))
        number_form = dwarf.FORM_DATA2 if self.number_size == 2 else dwarf.FORM_DATA4
        for i in range(table.rows.count):
            row = table.rows.data + i
            words = [row.tag]
            if _implies_unit(index, row):
                words += [dwarf.IDX_COMPILE_UNIT, number_form]
            for j in range(row.first, row.first + row.count):
                attribute = table.attributes.data + j
                if not _is_understood(attribute):
                    problem = b"a name index has an attribute that cannot be merged"
                    refuse(self.sections, cython.address(index.unit), problem)
                is_unit = attribute.name in (dwarf.IDX_COMPILE_UNIT, dwarf.IDX_TYPE_UNIT)
                words += [attribute.name, number_form if is_unit else attribute.form]
            encoded = _encode_ulebs([*words, 0, 0])
            index.codes[i] = self.abbreviations.setdefault(encoded, len(self.abbreviations) + 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _offset_in(index: NameIndexRef, table: Bytes, position: u64) -> u64:
    if index.unit.offset_size == 8:
        return read64(table + 8 * position)
    return read32(table + 4 * position)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _implies_unit(index: NameIndexRef, row: AbbreviationRef) -> cython.bint:
    """Whether the entries belong to the index's only compile unit without saying so."""
    for i in range(row.first, row.first + row.count):
        name = index.abbreviations.attributes.data[i].name
        if name == dwarf.IDX_COMPILE_UNIT:
            return False
        if name == dwarf.IDX_TYPE_UNIT and not index.foreign_count:
            return False
    return index.unit_count == 1


@cython.cfunc
@cython.exceptval(check=False)
def _is_understood(attribute: AttributeRef) -> cython.bint:
    """A flag means the same in any index, whatever it is called."""
    form = attribute.form
    if attribute.name == dwarf.IDX_PARENT:
        return form in (dwarf.FORM_REF4, dwarf.FORM_FLAG_PRESENT)
    if attribute.name > dwarf.IDX_TYPE_HASH:
        return form in (dwarf.FORM_FLAG, dwarf.FORM_FLAG_PRESENT)
    return (
        dwarf.FORM_DATA2 <= form <= dwarf.FORM_DATA8
        or dwarf.FORM_REF1 <= form <= dwarf.FORM_REF_UDATA
        or form in (dwarf.FORM_DATA1, dwarf.FORM_UDATA)
    )


@cython.cfunc
def _encode_ulebs(numbers: list[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put(output: CursorRef, data: cython.p_void, size: u64) -> cython.void:
    """An output with no bytes only counts."""
    if output.origin:
        copy_bytes(output.origin + output.offset, data, size)
    output.offset += size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_number(output: CursorRef, number: u64, size: u64) -> cython.void:
    _put(output, cython.address(number), size)


@cython.final
@cython.cclass
class Merger(Task):
    """Goes through each index's entries twice: to measure them, and then to write them."""

    sections: OutputDwarf
    indexes: NameIndexes
    names: Names
    runs: RunRef  # By the row of the name.
    pool: Bytes  # NULL while measuring.

    def __init__(self, indexes: NameIndexes) -> None:
        self.sections, self.indexes = indexes.sections, indexes
        self.names = Names(self.sections.graph, indexes.name_count)
        size: u64 = self.names.end * cython.sizeof(Run)
        self.runs = cython.cast(RunRef, self.sections.arena.allocate(size))
        self.sections.prepare(STR)
        self.run(indexes.count, self.sections.graph.thread_pool)
        self.names.group()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        index = self.indexes.rows + item
        if not self.pool:
            return self.measure(index)
        # By an entry's old offset, its new one plus 1.
        moved = cython.cast(Indices, self.sections.arena.allocate(4 * index.pool.end))
        parents = Vector(cython.NULL, 0, 0)
        for i in range(index.name_count):
            output = Cursor(self.pool, self.runs[index.first_row + i].offset, 0, False)
            if self.names.rows[index.first_row + i].text:
                self.copy_run(index, i, cython.address(output), moved, cython.address(parents))
        for i in range(parents.count):
            old = read32(self.pool + parents.data[i])
            if old >= index.pool.end or not moved[old]:
                refuse(self.sections, cython.address(index.unit), "an entry's parent is missing")
            write32(self.pool + parents.data[i], moved[old] - 1)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def measure(self, index: NameIndexRef) -> cython.int:
        for i in range(index.name_count):
            run = self.runs + index.first_row + i
            output = Cursor(cython.NULL, 0, 0, False)
            self.copy_run(index, i, cython.address(output), cython.NULL, cython.NULL)
            run.size, run.string = output.offset, _offset_in(index, index.strings, i)
            run.hash = read32(index.hashes + 4 * i) if index.hashes else 0
            if run.size:
                text = string_at(self.sections, cython.address(index.unit), STR, run.string)
                self.names.set_text(index.first_row + i, text, text_length(text))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def copy_run(
        self, index: NameIndexRef, name: u64, output: CursorRef, moved: Indices, parents: VectorRef
    ) -> cython.int:
        """Copy a name's entries. `parents` gains the places that still hold an old offset."""
        unit, table = cython.address(index.unit), cython.address(index.abbreviations)
        pool = index.pool
        cursor = cython.address(pool)
        skip(cursor, _offset_in(index, index.entry_offsets, name))
        while True:
            old = cursor.offset
            code = read_uleb(cursor)
            if cursor.failed:
                refuse(self.sections, unit, "an entry of a name index is cut short")
            if not code:
                return 0
            row = find_abbreviation(self.sections, unit, table, code)
            if self.is_dropped(index, row, cursor):
                continue
            if moved:
                moved[old] = output.offset + 1
            self.copy_entry(index, row, cursor, output, parents)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def is_dropped(
        self, index: NameIndexRef, row: AbbreviationRef, cursor: CursorRef
    ) -> cython.int:
        """Check the numbers of an entry's units, and pass over it if it is to be left out."""
        unit, start = cython.address(index.unit), cursor.offset
        dropped: cython.bint = False
        for i in range(row.first, row.first + row.count):
            attribute: Attribute = index.abbreviations.attributes.data[i]
            read_value(self.sections, unit, cursor, cython.address(attribute))
            is_type: cython.bint = attribute.name == dwarf.IDX_TYPE_UNIT
            count: u64 = index.local_count + index.foreign_count if is_type else index.unit_count
            if (is_type or attribute.name == dwarf.IDX_COMPILE_UNIT) and attribute.value >= count:
                refuse(self.sections, unit, "an entry of a name index belongs to no unit")
            if is_type and index.type_numbers[attribute.value] == cython.cast(Index, DROPPED):
                dropped = True
        if not dropped and not cursor.failed:
            cursor.offset = start
        return dropped or cursor.failed

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def copy_entry(
        self,
        index: NameIndexRef,
        row: AbbreviationRef,
        cursor: CursorRef,
        output: CursorRef,
        parents: VectorRef,
    ) -> cython.int:
        code: u64 = index.codes[row - index.abbreviations.rows.data]
        while code:
            _put_number(output, code & 0x7F | (0x80 if code > 0x7F else 0), 1)
            code >>= 7
        number_size = self.indexes.number_size
        if _implies_unit(index, row):
            _put_number(output, index.first_unit, number_size)
        for i in range(row.first, row.first + row.count):
            attribute: Attribute = index.abbreviations.attributes.data[i]
            start = cursor.offset
            read_value(self.sections, cython.address(index.unit), cursor, cython.address(attribute))
            if attribute.name == dwarf.IDX_COMPILE_UNIT:
                _put_number(output, index.first_unit + attribute.value, number_size)
            elif attribute.name == dwarf.IDX_TYPE_UNIT:
                _put_number(output, index.type_numbers[attribute.value], number_size)
            else:
                if parents and attribute.name == dwarf.IDX_PARENT and cursor.offset > start:
                    push_index(self.sections.arena, parents, output.offset)
                _put(output, cursor.origin + start, cursor.offset - start)
        return 0

    def write(self) -> None:
        indexes, count = self.indexes, self.names.firsts.count
        offset_size: u64 = 4
        bucket_count: u64 = count // NAMES_IN_A_BUCKET + 1
        for i in range(indexes.count):
            offset_size = max(offset_size, indexes.rows[i].unit.offset_size)
            # The hashes are the compiler's, since they fold case by Unicode's rules.
            if indexes.rows[i].name_count and not indexes.rows[i].hashes:
                bucket_count = 0
        order = self.order_by_bucket(bucket_count)
        pool_size = self.place_runs(order)
        table = [_encode_ulebs([code]) + row for row, code in indexes.abbreviations.items()]
        abbreviations = b"".join(table) + b"\0"
        head = self.head(offset_size, bucket_count, len(abbreviations))
        tables_size = 4 * (bucket_count + count if bucket_count else 0) + 2 * offset_size * count
        length = len(head) + tables_size + len(abbreviations) + pool_size
        if (length if offset_size == 4 else pool_size) >= LARGEST:
            raise error("too-large", f".debug_names would be {length} bytes, which is too large")
        mark = b"\xff\xff\xff\xff" if offset_size == 8 else b""
        head = mark + length.to_bytes(offset_size, "little") + head

        data = self.sections.replace(NAME, len(mark) + offset_size + length)
        output = Cursor(data, 0, 0, False)
        _put(cython.address(output), span_of(head).data, len(head))
        self.write_tables(cython.address(output), order, bucket_count, offset_size)
        _put(cython.address(output), span_of(abbreviations).data, len(abbreviations))
        self.pool = data + output.offset
        self.run(indexes.count, self.sections.graph.thread_pool)

    @cython.cfunc
    def order_by_bucket(self, bucket_count: u64) -> Words:
        """Each word holds a name's bucket above its first row."""
        firsts, arena = self.names.firsts, self.sections.arena
        order = cython.cast(Words, arena.allocate(firsts.count * cython.sizeof(u64)))
        for i in range(firsts.count):
            bucket: u64 = self.runs[firsts.data[i]].hash % max(bucket_count, 1)
            order[i] = bucket << 32 | firsts.data[i]
        return sort_by_high_half(arena, order, firsts.count)

    @cython.cfunc
    def place_runs(self, order: Words) -> u64:
        size: u64 = 0
        for i in range(self.names.firsts.count):
            row = cython.cast(Index, order[i])
            while row:
                self.runs[row].offset = size
                size += self.runs[row].size
                row = self.names.rows[row].next
            size += 1  # A zero ends the name's entries.
        return size

    @cython.cfunc
    def head(self, offset_size: int, bucket_count: int, table_size: int) -> bytes:
        """All that lies between the length and the buckets."""
        indexes = self.indexes
        texts = set()
        for i in range(indexes.count):
            texts.add(
                to_bytes(indexes.rows[i].augmentation.data, indexes.rows[i].augmentation.size)
            )
        augmentation = texts.pop() if len(texts) == 1 else b""
        words = [VERSION, len(indexes.units), len(indexes.local_types), len(indexes.foreign_types)]
        words += [bucket_count, self.names.firsts.count, table_size, len(augmentation)]
        parts = [word.to_bytes(4, "little") for word in words] + [augmentation]
        parts += [at.to_bytes(offset_size, "little") for at in indexes.units + indexes.local_types]
        parts += [signature.to_bytes(8, "little") for signature in indexes.foreign_types]
        return b"".join(parts)

    @cython.cfunc
    def write_tables(
        self, output: CursorRef, order: Words, bucket_count: u64, offset_size: u64
    ) -> None:
        count, buckets = self.names.firsts.count, output.origin + output.offset
        output.offset += 4 * bucket_count
        for i in range(count if bucket_count else 0):
            bucket = buckets + 4 * (order[i] >> 32)
            if not read32(bucket):
                write32(bucket, i + 1)
            _put_number(output, self.runs[cython.cast(Index, order[i])].hash, 4)
        for i in range(count):
            _put_number(output, self.runs[cython.cast(Index, order[i])].string, offset_size)
        for i in range(count):
            _put_number(output, self.runs[cython.cast(Index, order[i])].offset, offset_size)
