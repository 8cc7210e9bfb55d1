"""The names that a unit defines, from its entries, as gdb spells them: `outer::inner`.

They are those of types, enumerators, variables, functions and namespaces that are not inside a
function. A definition that completes a declaration has its name and scope from that one.
"""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.entries import find_attribute, read_next, read_root
from cython.cimports.fitlink.dwarf.forms import string_of
from cython.cimports.fitlink.dwarf.sections import LINE_STR, STR, STR_OFFSETS
from cython.cimports.fitlink.dwarf.units import UnitVectorRef
from cython.cimports.fitlink.native.bytes import copy_bytes, text_length
from cython.cimports.fitlink.native.memory import ByteVector, ByteVectorRef, push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Text, u32, u64
from cython.cimports.fitlink.passes.debug_info.entry_names import (
    DEEPEST_SCOPE,
    Declaration,
    Scratch,
    ScratchRef,
)
from cython.cimports.fitlink.passes.debug_info.output_dwarf import OutputDwarf

NO_SCOPE = cython.declare(Index, 0xFFFF_FFFF)  # The entries at this depth cannot be named.
ANONYMOUS = cython.declare(Text, b"(anonymous namespace)")


class EntryNames(Task):
    def __init__(self, sections: OutputDwarf) -> None:
        self.sections = sections

    def read(self, units: UnitVectorRef, is_skipped: Bytes) -> cython.int:
        arena, threads = self.sections.arena, self.sections.graph.thread_pool
        self.units, self.is_skipped = units, is_skipped
        count: u64 = units.count
        self.texts = cython.cast(ByteVectorRef, arena.allocate(count * cython.sizeof(ByteVector)))
        self.counts = cython.cast(Indices, arena.allocate(count * cython.sizeof(Index)))
        size: u64 = threads.size * cython.sizeof(Scratch)
        self.scratch = cython.cast(ScratchRef, arena.allocate(size))
        if all([is_skipped[i] for i in range(count)]):
            return 0
        for section in (STR, STR_OFFSETS, LINE_STR):
            self.sections.prepare(section)
        return self.run(units.count, threads)

    def work(self, item: Index, worker: Index) -> cython.int:
        scratch = self.scratch + worker
        reader = cython.address(scratch.reader)
        if self.is_skipped[item]:
            return 0
        if not read_root(self.sections, reader, self.units.data + item, True):
            return 0
        scratch.declarations.count = scratch.defined.count = 0
        while read_next(self.sections, reader):
            if 0 < reader.depth < DEEPEST_SCOPE:
                self.visit(scratch)
        for i in range(scratch.defined.count):
            number = _declared_at(scratch, scratch.defined.data[i])
            if number:
                scratch.declarations.data[number - 1].is_defined = True
        for i in range(scratch.declarations.count):
            if scratch.declarations.data[i].is_defined:
                self.spell(scratch, i + 1, self.texts + item)
                push(self.sections.arena, self.texts + item, 1)
                self.counts[item] += 1
        return 0

    def visit(self, scratch: ScratchRef) -> cython.int:
        """Note an entry, and the scope that it gives its children."""
        reader = cython.address(scratch.reader)
        tag, scope = reader.abbreviation.tag, scratch.scopes[reader.depth - 1]
        scratch.scopes[reader.depth] = NO_SCOPE
        if scope == NO_SCOPE or not (_is_scope(tag) or _is_leaf(tag)):
            return 0
        completed = find_attribute(reader, dwarf.AT_SPECIFICATION)
        if completed and dwarf.FORM_REF1 <= completed.form <= dwarf.FORM_REF_UDATA:
            added = push(self.sections.arena, cython.address(scratch.defined), cython.sizeof(u64))
            scratch.defined.data[added] = reader.unit.offset + completed.value
            if _is_scope(tag):
                number = _declared_at(scratch, scratch.defined.data[added])
                scratch.scopes[reader.depth] = number or scope
            return 0
        is_declaration: cython.bint = find_attribute(reader, dwarf.AT_DECLARATION) != cython.NULL
        if tag == dwarf.TAG_MEMBER and not is_declaration:  # DWARF 4 declares a static one so.
            return 0
        attribute = find_attribute(reader, dwarf.AT_NAME)
        name: Bytes = cython.NULL
        if attribute:
            name = string_of(self.sections, cython.address(reader.unit), attribute)
        elif tag == dwarf.TAG_NAMESPACE:
            name = cython.cast(Bytes, ANONYMOUS)
        if name:
            rows = cython.address(scratch.declarations)
            added = push(self.sections.arena, rows, cython.sizeof(Declaration))
            rows.data[added] = Declaration(reader.offset, name, scope, not is_declaration)
            if tag != dwarf.TAG_ENUMERATION_TYPE or find_attribute(reader, dwarf.AT_ENUM_CLASS):
                scope = added + 1
        if _is_scope(tag):
            scratch.scopes[reader.depth] = scope
        return 0

    def spell(self, scratch: ScratchRef, number: Index, text: ByteVectorRef) -> cython.int:
        """Add a qualified name to a text, from its last part to its first."""
        rows = scratch.declarations.data - 1
        size: u64 = 0
        part = number
        while part:
            size += text_length(rows[part].name) + (2 if rows[part].scope else 0)
            part = rows[part].scope
        self.sections.arena.grow(text, 1, size)
        text.count += size
        end = text.data + text.count
        while number:
            end = _put_before(end, rows[number].name)
            number = rows[number].scope
            if number:
                end = _put_before(end, b"::")
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _put_before(end: Bytes, text: cython.p_const_void) -> Bytes:
    size = text_length(text)
    return cython.cast(Bytes, copy_bytes(end - size, text, size))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_scope(tag: u32) -> cython.bint:
    if tag in (dwarf.TAG_STRUCTURE_TYPE, dwarf.TAG_CLASS_TYPE, dwarf.TAG_UNION_TYPE):
        return True
    return tag in (dwarf.TAG_ENUMERATION_TYPE, dwarf.TAG_NAMESPACE, dwarf.TAG_MODULE)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_leaf(tag: u32) -> cython.bint:
    if tag in (dwarf.TAG_SUBPROGRAM, dwarf.TAG_VARIABLE, dwarf.TAG_CONSTANT, dwarf.TAG_MEMBER):
        return True
    return tag in (dwarf.TAG_BASE_TYPE, dwarf.TAG_TYPEDEF, dwarf.TAG_ENUMERATOR)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _declared_at(scratch: ScratchRef, offset: u64) -> Index:
    """The number of the declaration at an offset, or 0."""
    rows = scratch.declarations.data
    low: Index = 0
    high: Index = scratch.declarations.count
    while low < high:
        middle = (low + high) // 2
        if rows[middle].offset == offset:
            return middle + 1
        if rows[middle].offset < offset:
            low = middle + 1
        else:
            high = middle
    return 0
