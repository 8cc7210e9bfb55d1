"""The sections that may fold. A hash of a few bytes shows that most have no twin.

Only sections with a compiler's own names are taken. One that a programmer named, or that a script
keeps, may be a row of a table or a piece of .init, and then its place matters more than its bytes.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import starts_with, text_length
from cython.cimports.fitlink.native.hashing import fold, hash_bytes
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Text, Words, u64
from cython.cimports.fitlink.passes.sections.icf.candidates import (
    Entry,
    EntryVector,
    Node,
    NodeRef,
    is_exception_table,
)

from fitlink.model.statements import OutputSection, Rule
from fitlink.targets.base import Target

BATCH = cython.declare(Index, 1024)
LOOK_AHEAD = cython.declare(Index, 8)
SAMPLE_SIZE = cython.declare(u64, 64)
LARGEST = cython.declare(u64, 64 << 20)
SALT = cython.declare(u64, 0x9E37_79B9_7F4A_7C15)


class Candidates(Task):
    def __init__(self, target: Target, outputs: list[OutputSection]) -> None:
        self.relocator = target.relocator
        self.graph = graph = self.relocator.graph
        self.implicit_addends = target.cpu.implicit_addends
        self.entries: EntryVector
        fold_scope: Index = 0
        for output in outputs:
            fold_scope += 1
            if not output.allocated:
                continue
            for command in output.commands:
                # Nothing may cross a script's symbol, which could be a bound of what is copied.
                if not isinstance(command, Rule):
                    fold_scope += 1
                    continue
                members: Members = command.members
                for i in range(members.ids.count):
                    added = push(graph.arena, cython.address(self.entries), cython.sizeof(Entry))
                    self.entries.data[added] = Entry(members.ids.data[i], fold_scope, 0)
        self.run_in_batches(self.entries.count, BATCH, graph.thread_pool)
        self.choose_nodes()

    def keep_distinct(self, section: Index) -> None:
        self.nodes[self.node_of[section]].distinct = True

    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        entries = self.entries.data
        for i in range(first, end):
            if i + LOOK_AHEAD < end:
                prefetch(self.graph.sections[entries[i + LOOK_AHEAD].section].name)
                prefetch(self.graph.sections[entries[i + LOOK_AHEAD].section].data)
            section = self.graph.sections + entries[i].section
            if not self.may_fold(section):
                continue
            shape: u64 = section.size << 32 | section.relocation_count
            sample: u64 = entries[i].fold_scope
            # Where the bytes hold addends, twins may differ in them.
            if not (self.implicit_addends and section.relocation_count):
                digest: u64 = hash_bytes(section.data, min(section.size, SAMPLE_SIZE))
                sample |= digest << 32
            entries[i].quick_hash = fold(shape ^ SALT, sample + SALT) | 1
        return 0

    def may_fold(self, section: SectionRef) -> cython.bint:
        if section.state & (kinds.KEPT | kinds.SYNTHETIC) or section.type != elf.SHT_PROGBITS:
            return False
        if not 0 < section.size < LARGEST or section.pieces or section.parent:
            return False
        if section.flags & (elf.SHF_GNU_RETAIN | elf.SHF_TLS) or not section.flags & elf.SHF_ALLOC:
            return False
        # A processor's unwind index is compared. Any other table of the code may tell copies apart.
        dependent = section.dependents
        while dependent:
            row = self.graph.sections + dependent
            if row.flags & elf.SHF_ALLOC and row.type in (elf.SHT_PROGBITS, elf.SHT_NOBITS):
                return False
            dependent = row.sibling
        name = section.name
        if section.flags & elf.SHF_WRITE:
            return _is_of(name, b".data.rel.ro") or is_exception_table(section)
        return (
            _is_of(name, b".text")
            or _is_of(name, b".rodata")
            or _is_of(name, b".srodata")
            or _is_of(name, b".ltext")
            or _is_of(name, b".lrodata")
            or is_exception_table(section)
        )

    def choose_nodes(self) -> cython.int:
        """Make a node of each section that shares its quick_hash with another."""
        arena, entries = self.graph.arena, self.entries.data
        keys = cython.cast(Words, arena.allocate(self.entries.count * cython.sizeof(u64)))
        count: Index = 0
        for i in range(self.entries.count):
            keys[count] = cython.cast(u64, entries[i].quick_hash) << 32 | i
            count += entries[i].quick_hash != 0
        keys = sort_by_high_half(arena, keys, count)
        self.count = count
        for i in range(count):
            as_before: cython.bint = i and keys[i - 1] >> 32 == keys[i] >> 32
            if not as_before and (i + 1 == count or keys[i + 1] >> 32 != keys[i] >> 32):
                entries[cython.cast(Index, keys[i])].quick_hash = 0
                self.count -= 1

        self.nodes = cython.cast(NodeRef, arena.allocate((self.count + 1) * cython.sizeof(Node)))
        size: u64 = self.graph.section_count * cython.sizeof(Index)
        self.node_of = cython.cast(Indices, arena.allocate(size))
        number: Index = 0
        for i in range(self.entries.count):
            if entries[i].quick_hash:
                number += 1
                self.node_of[entries[i].section] = number
                self.nodes[number].section = entries[i].section
                self.nodes[number].fold_scope = entries[i].fold_scope
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_of(name: Bytes, family: Text) -> cython.bint:
    return starts_with(name, family) and name[text_length(family)] in (0, ord("."))
