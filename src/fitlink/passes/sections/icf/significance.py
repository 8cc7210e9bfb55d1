"""Finding the sections whose addresses a program could compare.

clang lists the symbols that it needs distinct, in .llvm_addrsig. For any other object:

- a function is safe if it fills its section, and is only called or named by a table;
- data is safe only if it is such a table: a virtual table, whose address and whose entries C++
  never shows (the Itanium ABI, 2.3, "Member Pointers"), an exception table, or a switch's table.

--icf=all gives up the addresses of functions, but not those of data: LLVM, for one, tells types
apart by the addresses of constants that are all zero.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import HeaderRef, contents_of, damaged
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, defining_section, symbol_of
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bytes import starts_with
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, u8, u64
from cython.cimports.fitlink.passes.sections.icf.candidates import (
    Candidates,
    is_call,
    is_exception_table,
    is_inner_label,
)
from cython.cimports.fitlink.targets.relocate import Site, read_site

from fitlink.model.options import Options

FUNCTION = cython.declare(u8, 1)
TABLE = cython.declare(u8, 2)
VARIABLE = cython.declare(u8, 3)
MOST_PADDING = cython.declare(u64, 2)  # Thumb code may be padded to a word.


@cython.final
@cython.cclass
class Significance(Task):
    candidates: Candidates
    graph: Graph
    roles: Bytes  # By section id: what fills it, in an object that has no list.
    has_list: Bytes  # By file.
    has_roles: cython.bint
    of_code: cython.bint
    of_data: cython.bint
    needs_references: cython.bint

    def __init__(self, candidates: Candidates, options: Options) -> None:
        self.of_code = options.icf == "safe" and options.function_addresses_matter
        self.needs_references = self.of_code
        self.of_data = options.data_addresses_matter
        self.candidates = candidates
        self.graph = candidates.graph
        self.roles = self.graph.arena.allocate(self.graph.section_count)
        self.has_list = self.graph.arena.allocate(len(self.graph.files))

    def find(self) -> None:
        graph = self.graph
        self.run(len(graph.files), graph.thread_pool)
        self.has_roles = True
        if self.needs_references:  # Otherwise the roles alone decide.
            self.run(len(graph.files), graph.thread_pool)
        for i in range(graph.globals.count):
            symbol = graph.symbols + graph.globals.data[i]
            if symbol.flags & kinds.EXPORTED:
                self.mark(symbol.section)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def matters(self, section: Index) -> cython.bint:
        is_code: cython.bint = self.graph.sections[section].flags & elf.SHF_EXECINSTR
        return self.of_code if is_code else self.of_data

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def mark(self, section: Index) -> cython.void:
        node = self.candidates.node_of[section]
        if node and self.matters(section):
            set_flag(cython.address(self.candidates.nodes[node].distinct))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        if not file.relocatable or self.has_list[item]:
            return 0
        if self.has_roles:
            for number in range(file.first_section, file.first_section + file.section_count):
                self.follow_references(number)
            return 0
        header = _find_list(file)
        if not header:
            return self.find_roles(file)
        self.has_list[item] = True
        for number in range(file.first_section, file.first_section + file.section_count):
            if self.candidates.node_of[number] and self.matters(number):
                set_flag(cython.address(self.needs_references))
        return self.read_list(file, header)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def read_list(self, file: ObjectRef, header: HeaderRef) -> cython.int:
        """.llvm_addrsig holds the symbols' indexes, in ULEB128."""
        contents = cython.declare(Span)
        contents_of(cython.address(file.view), header, cython.address(contents))
        index: u64 = 0
        shift: cython.int = 0
        for i in range(contents.size):
            index |= cython.cast(u64, contents.data[i] & 0x7F) << shift
            shift += 7
            goes_on: cython.bint = contents.data[i] & 0x80
            is_cut_off: cython.bint = goes_on and (shift > 56 or i + 1 == contents.size)
            if index >= file.view.symbol_count or is_cut_off:
                damaged(cython.address(file.view), ".llvm_addrsig names no valid symbol")
            if not goes_on:
                self.mark(self.graph.symbols[file.symbol_ids[index]].section)
                index = shift = 0
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def find_roles(self, file: ObjectRef) -> cython.int:
        for index in range(1, file.view.symbol_count):
            entry = file.view.symbols + index
            kind: u8 = entry.info & 15
            if kind != elf.STT_OBJECT and not (kind == elf.STT_FUNC and self.of_code):
                continue
            if entry.section >= elf.SHN_LORESERVE and entry.section != elf.SHN_XINDEX:
                continue
            number: Index = defining_section(file, index)
            is_node: cython.bint = self.candidates.node_of[number] != 0
            if is_node or (kind == elf.STT_OBJECT and number >= kinds.FIRST_SECTION):
                self.judge_symbol(file, index, number)
        for number in range(file.first_section, file.first_section + file.section_count):
            # Of other sections, it matters only whether they are tables that name functions.
            if self.roles[number] or not (self.of_code or self.candidates.node_of[number]):
                continue
            section = self.graph.sections + number
            flags = section.flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR)
            is_data: cython.bint = flags == elf.SHF_ALLOC and section.state & kinds.LIVE != 0
            if is_data and (is_exception_table(section) or self.is_switch_table(number)):
                self.roles[number] = TABLE
            else:
                self.mark(number)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def judge_symbol(self, file: ObjectRef, index: Index, number: Index) -> cython.void:
        entry, section = file.view.symbols + index, self.graph.sections + number
        fills: cython.bint = entry.value <= 1 and entry.size + MOST_PADDING >= section.size
        if entry.info & 15 == elf.STT_FUNC:
            self.roles[number] = FUNCTION
            # The assembler resolves references to a local symbol from within its own section.
            local: cython.bint = index < file.view.first_global
            if not fills or (local and self.candidates.relocator.takes_own_address(section)):
                self.mark(number)
        elif not section.state & kinds.LIVE:
            return
        elif fills and _is_virtual_table(self.graph.symbols[file.symbol_ids[index]].name):
            self.roles[number] = TABLE
        elif not is_exception_table(section):
            self.roles[number] = VARIABLE
            self.mark(number)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def is_switch_table(self, number: Index) -> cython.int:
        """One has no name, and points only into the middle of functions or to itself."""
        section = self.graph.sections + number
        found: cython.bint = False
        for i in range(section.relocation_count):
            relocation = section.relocations + i
            symbol = self.graph.symbols + symbol_of(self.graph, section, relocation)
            inside: cython.bint = (
                symbol.binding == elf.STB_LOCAL
                and self.graph.sections[symbol.section].flags & elf.SHF_EXECINSTR
                and symbol.value + relocation.addend > 1
            )
            if not inside and symbol.section != number:
                return False
            found |= inside
        return found

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def follow_references(self, number: Index) -> cython.int:
        section = self.graph.sections + number
        if not section.state & kinds.LIVE or not section.flags & elf.SHF_ALLOC:
            return 0
        if section.state & kinds.UNWIND or (section.parent and section.type != elf.SHT_PROGBITS):
            return 0
        site = cython.declare(Site)
        here = cython.address(site)
        for position in range(section.relocation_count):
            read_site(self.candidates.relocator, here, section, position)
            target = site.symbol.section
            if not self.candidates.node_of[target] or self.roles[target] == TABLE:
                continue
            if self.graph.sections[target].flags & elf.SHF_EXECINSTR and (
                self.roles[number] == TABLE
                or is_call(self.candidates.relocator, here)
                or (target == number and is_inner_label(site.symbol))
            ):
                continue
            self.mark(target)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_virtual_table(name: Bytes) -> cython.bint:
    """A virtual table, one for use during construction, or a table of those."""
    return starts_with(name, b"_ZT") and name[3] in b"VCT"


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_list(file: ObjectRef) -> HeaderRef:
    """Find .llvm_addrsig. A tool that renumbers symbols without updating it clears its sh_link."""
    found: HeaderRef = cython.NULL
    for distance in range(1, file.view.section_count):
        header = file.view.headers + file.view.section_count - distance
        if header.type == elf.SHT_LLVM_ADDRSIG:
            found = header if header.link else cython.NULL
            break
    return found
