"""Of the COMDAT groups with one signature, the first is kept (gABI, "Section Groups").

That is decided before rows are numbered, so the many copies of an inline function never get a row.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import HeaderRef, ViewRef, damaged, header_at, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, SymbolRef
from cython.cimports.fitlink.native.bits import atomic_add, atomic_replace, prefetch
from cython.cimports.fitlink.native.bytes import compare_text, read32, starts_with, text_length
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    first_slot,
    hash_bytes,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Text, u64
from cython.cimports.fitlink.passes.objects.comdat import Copy, CopyVector

LOOK_AHEAD = cython.declare(Index, 8)
SPREAD = cython.declare(Index, 0x9E37_79B1)


def claim_groups(graph: Graph, number: Index) -> cython.void:
    """Claim the signatures of a file's groups. Any thread may, once it has listed the groups."""
    file = graph.objects + number
    groups = file.groups.data
    for i in range(file.groups.count):
        _prefetch_signature(graph, file, i)
        if groups[i].signature:
            _claim(graph.symbols + groups[i].signature, number)
        else:
            file.has_unnamed_groups = True


def drop_lost_groups(graph: Graph) -> None:
    _claim_unnamed_groups(graph)
    GroupDiscarder(graph).run(len(graph.files), graph.thread_pool)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _prefetch_signature(graph: Graph, file: ObjectRef, position: Index) -> cython.void:
    if position + LOOK_AHEAD < file.groups.count:
        ahead = file.groups.data + position + LOOK_AHEAD
        prefetch(graph.symbols + ahead.signature)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _claim(signature: SymbolRef, file: Index) -> cython.void:
    """The first file wins, whichever thread comes first."""
    owner = signature.group_owner
    while not 0 < owner <= file:
        if atomic_replace(cython.address(signature.group_owner), owner, file):
            return
        owner = atomic_add(cython.address(signature.group_owner), 0)


@cython.cfunc
def _claim_unnamed_groups(graph: Graph) -> None:
    """Claim the signatures that are not global symbols, and so are not yet in the name table."""
    count: Index = len(graph.files)
    for number in range(count):
        file = graph.objects + number
        groups = file.groups.data
        if not file.has_unnamed_groups:
            continue
        for i in range(file.groups.count):
            if not groups[i].signature:
                groups[i].signature = _intern_signature(graph, file, groups[i].header)
                _claim(graph.symbols + groups[i].signature, number)


@cython.final
@cython.cclass
class GroupDiscarder(Task):
    """Drops the groups that another file has won."""

    graph: Graph

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        groups = file.groups.data
        for i in range(file.groups.count):
            _prefetch_signature(self.graph, file, i)
            if self.graph.symbols[groups[i].signature].group_owner != item:
                _discard_group(file, groups[i].header)
        return 0


@cython.cfunc
def _intern_signature(graph: Graph, file: ObjectRef, index: Index) -> Index:
    view = cython.address(file.view)
    header = view.headers + index
    name = string_in(view, view.section_names, header.name)
    if header.type == elf.SHT_GROUP:
        entry = view.symbols + header.info
        name = string_in(view, view.symbol_names, entry.name)
        if entry.info & 15 == elf.STT_SECTION:
            name = string_in(view, view.section_names, header_at(view, entry.section).name)
    elif starts_with(name, b".gnu.linkonce.t.__x86.get_pc_thunk."):
        name += text_length(b".gnu.linkonce.t.")  # Before 2.32, glibc's are not in gcc's groups.
    size = text_length(name)
    graph.expect_names(1)
    return graph.intern(name, size, hash_bytes(name, size))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _member_count(file: ObjectRef, group: Index) -> u64:
    header = file.view.headers + group
    return header.size // 4 - 1 if header.type == elf.SHT_GROUP else 1


@cython.cfunc
@cython.nogil
def _member(file: ObjectRef, group: Index, position: u64) -> Index:
    header = file.view.headers + group
    if header.type != elf.SHT_GROUP:
        return group
    index = read32(file.view.image.data + header.offset + 4 * (position + 1))
    if not 0 < index < file.view.section_count:
        damaged(cython.address(file.view), "a section group names a section that does not exist")
    return index


@cython.cfunc
@cython.nogil
def _discard_group(file: ObjectRef, group: Index) -> cython.int:
    for i in range(_member_count(file, group)):
        member = _member(file, group, i)
        if file.section_ids[member] != kinds.DISCARDED:
            file.section_ids[member] = kinds.DISCARDED
            file.section_count -= 1
    return 0


def is_bookkeeping(view: ViewRef, header: HeaderRef) -> cython.bint:
    if header.type == elf.SHT_STRTAB:
        start = view.image.data + header.offset
        return start == view.symbol_names.data or start == view.section_names.data
    return header.type in (
        elf.SHT_NULL,
        elf.SHT_SYMTAB,
        elf.SHT_SYMTAB_SHNDX,
        elf.SHT_REL,
        elf.SHT_RELA,
        elf.SHT_CREL,
        elf.SHT_GROUP,
        elf.SHT_LLVM_ADDRSIG,
    )


def share_debug_groups(graph: Graph) -> None:
    """Point symbols in a dropped group's debug sections at the kept copy, for .debug_macro."""
    copies = DebugCopies(graph)
    count: Index = len(graph.files)
    for number in range(count):
        if graph.objects[number].has_debug_groups:
            copies.share(graph.objects + number)


@cython.final
@cython.cclass
class DebugCopies:
    graph: Graph
    kept: HashTable  # A slot's value is a position in `copies`, from 1.
    copies: CopyVector

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    def share(self, file: ObjectRef) -> None:
        view, arena = cython.address(file.view), self.graph.arena
        size: u64 = view.section_count * cython.sizeof(Index)
        kept_copies = cython.cast(Indices, arena.allocate(size))
        for position in range(file.groups.count):
            group = file.groups.data + position
            for i in range(_member_count(file, group.header)):
                index = _member(file, group.header, i)
                header = view.headers + index
                if not header.flags & elf.SHF_ALLOC and not is_bookkeeping(view, header):
                    name = string_in(view, view.section_names, header.name)
                    own = file.section_ids[index]
                    kept_copies[index] = self.copy_of(group.signature, name, own)
        for i in range(1, view.first_global):
            symbol, index = self.graph.symbols + file.first_local + i, view.symbols[i].section
            if symbol.section == kinds.DISCARDED and index < view.section_count:
                symbol.section = kept_copies[index] or kinds.DISCARDED

    @cython.cfunc
    def copy_of(self, signature: Index, name: Bytes, section: Index) -> Index:
        """The kept section of this name in a group. It is `section` if that is the first."""
        arena = self.graph.arena
        make_room(arena, cython.address(self.kept), self.copies.count + 1)
        key: Index = hash_bytes(name, text_length(name)) + signature * SPREAD
        slot = first_slot(cython.address(self.kept), key)
        while slot.value:
            copy = self.copies.data + slot.value - 1
            if copy.signature == signature and not compare_text(copy.name, cython.cast(Text, name)):
                return copy.section
            slot = next_slot(cython.address(self.kept), slot)
        if section != kinds.DISCARDED:
            added = push(arena, cython.address(self.copies), cython.sizeof(Copy))
            self.copies.data[added] = Copy(name, signature, section)
            slot[0] = Slot(self.copies.count, key)
        return section
