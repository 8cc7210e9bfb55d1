"""Of the COMDAT groups with one signature, the first is kept (gABI, "Section Groups").

That is decided before rows are numbered, so the many copies of an inline function never get a row.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import HeaderRef, ViewRef, damaged, header_at, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, SymbolRef
from cython.cimports.fitlink.native.atomics import load_acquire
from cython.cimports.fitlink.native.bits import atomic_replace, prefetch
from cython.cimports.fitlink.native.bytes import compare_text, read32, starts_with, text_length
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    SlotRef,
    first_slot,
    hash_bytes,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import Vector, push, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Text, u64
from cython.cimports.fitlink.passes.inputs.name_hashes import Name, NameRef
from cython.cimports.fitlink.passes.inputs.resolve import Resolver
from cython.cimports.fitlink.passes.objects.comdat import Copy, CopyVector

LOOK_AHEAD = cython.declare(Index, 8)
SPREAD = cython.declare(Index, 0x9E37_79B1)


def claim_groups(graph: Graph, number: Index) -> cython.void:
    """Claim the signatures of a file's groups. Any thread may, once it has listed the groups."""
    file = graph.objects + number
    groups = file.groups.data
    for i in range(file.groups.count):
        prefetch(_owner_ahead(graph, file, i))
        if groups[i].signature:
            _claim(graph.symbols + groups[i].signature, number)
        else:
            file.has_unnamed_groups = True


def drop_lost_groups(resolver: Resolver) -> None:
    graph = resolver.graph
    UnnamedGroups(graph).claim(resolver)
    GroupDiscarder(graph).run(len(graph.files), graph.thread_pool)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _owner_ahead(graph: Graph, file: ObjectRef, position: Index) -> Indices:
    """What to prefetch. gcc would drop the calls of a function that did only that."""
    ahead = file.groups.data + min(position + LOOK_AHEAD, file.groups.count - 1)
    owner: Indices = cython.address(graph.symbols[ahead.signature].group_owner)
    return owner


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _claim(signature: SymbolRef, file: Index) -> cython.void:
    """The first file wins, whichever thread comes first."""
    owner = load_acquire(cython.address(signature.group_owner))
    while not 0 < owner <= file:
        if atomic_replace(cython.address(signature.group_owner), owner, file):
            return
        owner = load_acquire(cython.address(signature.group_owner))


@cython.final
@cython.cclass
class UnnamedGroups(Task):
    """The groups whose signatures are not global symbols, and so are not yet in the name table."""

    graph: Graph
    files: Vector
    starts: Vector  # For each of those files, its first row of `names`.
    names: NameRef

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    def claim(self, resolver: Resolver) -> cython.int:
        graph = self.graph
        count: Index = 0
        for number in range(len(graph.files)):
            file = graph.objects + number
            if file.has_unnamed_groups:
                push_index(graph.arena, cython.address(self.files), number)
                push_index(graph.arena, cython.address(self.starts), count)
                for i in range(file.groups.count):
                    count += file.groups.data[i].signature == 0
        self.names = resolver.names_for(count)
        self.run(self.files.count, graph.thread_pool)
        ids = cython.cast(Indices, graph.arena.allocate(count * cython.sizeof(Index)))
        resolver.intern_all(self.names, count, ids)
        for position in range(self.files.count):
            file = graph.objects + self.files.data[position]
            for i in range(file.groups.count):
                if not file.groups.data[i].signature:
                    file.groups.data[i].signature = ids[0]
                    _claim(graph.symbols + ids[0], self.files.data[position])
                    ids += 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + self.files.data[item]
        row = self.names + self.starts.data[item]
        for i in range(file.groups.count):
            if not file.groups.data[i].signature:
                name = _signature_name(file, file.groups.data[i].header)
                size = text_length(name)
                row[0] = Name(name, size, hash_bytes(name, size))
                row += 1
        return 0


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
            prefetch(_owner_ahead(self.graph, file, i))
            if self.graph.symbols[groups[i].signature].group_owner != item:
                _discard_group(file, groups[i].header)
        return 0


@cython.cfunc
@cython.nogil
def _signature_name(file: ObjectRef, index: Index) -> Bytes:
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
    return name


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
            copies.note_kept(number)
    if copies.copies.count:
        copies.run(count, graph.thread_pool)


@cython.final
@cython.cclass
class DebugCopies(Task):
    graph: Graph
    kept: HashTable  # A slot's value is a position in `copies`, from 1.
    copies: CopyVector

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    def note_kept(self, number: Index) -> cython.int:
        file, arena = self.graph.objects + number, self.graph.arena
        for position in range(file.groups.count):
            group = file.groups.data + position
            if self.graph.symbols[group.signature].group_owner != number:
                continue
            for i in range(_member_count(file, group.header)):
                index = _member(file, group.header, i)
                if file.section_ids[index] == kinds.DISCARDED or not _is_unloaded(file, index):
                    continue
                make_room(arena, cython.address(self.kept), self.copies.count + 1)
                copy = Copy(_section_name(file, index), group.signature, file.section_ids[index])
                slot = self.slot_for(copy.signature, copy.name)
                if not slot.value:
                    added = push(arena, cython.address(self.copies), cython.sizeof(Copy))
                    self.copies.data[added] = copy
                    slot[0] = Slot(self.copies.count, _key(copy.signature, copy.name))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if not file.has_debug_groups:
            return 0
        view = cython.address(file.view)
        size: u64 = view.section_count * cython.sizeof(Index)
        kept_copies = cython.cast(Indices, self.graph.arena.allocate(size))
        for position in range(file.groups.count):
            group = file.groups.data + position
            for i in range(_member_count(file, group.header)):
                index = _member(file, group.header, i)
                if file.section_ids[index] == kinds.DISCARDED and _is_unloaded(file, index):
                    found = self.slot_for(group.signature, _section_name(file, index)).value
                    kept_copies[index] = self.copies.data[found - 1].section if found else 0
        for i in range(1, view.first_global):
            index = view.symbols[i].section
            if index < view.section_count and kept_copies[index]:
                symbol = self.graph.symbols + file.symbol_ids[i]
                if symbol.section == kinds.DISCARDED:
                    symbol.section = kept_copies[index]
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def slot_for(self, signature: Index, name: Bytes) -> SlotRef:
        slot = first_slot(cython.address(self.kept), _key(signature, name))
        while slot.value:
            copy = self.copies.data + slot.value - 1
            if copy.signature == signature and not compare_text(copy.name, cython.cast(Text, name)):
                break
            slot = next_slot(cython.address(self.kept), slot)
        return slot


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _key(signature: Index, name: Bytes) -> Index:
    return hash_bytes(name, text_length(name)) + signature * SPREAD


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_unloaded(file: ObjectRef, index: Index) -> cython.bint:
    header = file.view.headers + index
    return not header.flags & elf.SHF_ALLOC and not is_bookkeeping(
        cython.address(file.view), header
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _section_name(file: ObjectRef, index: Index) -> Bytes:
    """Selecting the sections has checked it."""
    return file.view.section_names.data + file.view.headers[index].name
