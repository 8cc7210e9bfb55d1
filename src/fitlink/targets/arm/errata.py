"""Erratum 657417 of the Cortex-A8, which compilers leave to the linker.

A 32-bit Thumb branch may go astray if it straddles two 4 KiB pages, leads into the first, and
follows a 32-bit instruction that is not a branch. Such a branch is sent through a stub in a later
page. That stays right wherever later rounds of layout put the code.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.native.bytes import copy_bytes, read16, read32, span_of, write32
from cython.cimports.fitlink.native.types import Index, i64, u32, u64
from cython.cimports.fitlink.targets.arm import constants as arm
from cython.cimports.fitlink.targets.islands import Islands, own_relocations
from cython.cimports.fitlink.targets.relocate import Relocator, Site, SiteRef, decode, evaluate

from fitlink.model.handles import SectionHandle, add_local
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Stub, Target
from fitlink.targets.mapping_symbols import MappingSymbols

PAGE = cython.declare(u64, 0x1000)
JUMP = cython.declare(u32, 0xB800_F000)  # b.w
STAYS_THUMB = cython.declare(u32, 1 << 28)  # The bit that makes a call BL and not BLX.
TO_THUMB = Stub("00f000b8", (0, arm.THM_JUMP24, "symbol", -4), labels=[(0, b"$t")], code_bit=1)
TO_A32 = Stub("000000ea", (0, arm.JUMP24, "symbol", -8), labels=[(0, b"$a")])
NAME = b"erratum_657417"


def fix_erratum(target: Target, outputs: list[OutputSection]) -> bool:
    """Divert the branches that are at risk, and return whether there were any."""
    code = [output for output in outputs if output.flags & elf.SHF_EXECINSTR]
    return any([Repairs(target, output).run() for output in code])


@cython.final
@cython.cclass
class Repairs:
    graph: Graph
    relocator: Relocator
    islands: Islands
    labels: MappingSymbols

    def __init__(self, target: Target, output: OutputSection) -> None:
        self.graph, self.relocator = target.graph, target.relocator
        self.islands = Islands(target, output)
        self.labels = MappingSymbols(target.graph)

    def run(self) -> bool:
        for i in range(self.islands.code.count):
            number = self.islands.code.data[i]
            section = self.graph.sections + number
            if not section.data or section.state & kinds.SYNTHETIC:
                continue
            offset: u64 = (PAGE - 2 - section.address) % PAGE
            while offset + 4 <= section.size:
                if offset >= 4 and _branch_type(read32(section.data + offset)):
                    self.examine(number, offset)
                    section = self.graph.sections + number
                offset += PAGE
        return bool(self.islands.commit())

    @cython.cfunc
    def examine(self, number: Index, offset: u64) -> None:
        section = self.graph.sections + number
        before, code = read32(section.data + offset - 4), read32(section.data + offset)
        if not _is_wide(before) or _branch_type(before):
            return
        site = cython.declare(Site)
        here, kind = cython.address(site), _branch_type(code)
        to_thumb: cython.bint = kind != arm.THM_CALL or code & STAYS_THUMB != 0
        position = _relocation_at(section, offset)
        if position == section.relocation_count:  # The assembler resolved it.
            howto = self.relocator.table.rows + kind
            site.value = self.relocator.implicit_addend(howto, section.data + offset)
            site.value -= 0 if to_thumb else 2
        elif self.goes_straight(here, section, position):
            if (
                site.value & 1
                or site.symbol.type == elf.STT_FUNC
                or site.symbol.flags & kinds.NEEDS_PLT
            ):
                to_thumb = site.value & 1
        else:
            return
        distance = (site.value & ~1) + 4
        if not 2 - cython.cast(i64, PAGE) <= distance <= 0:
            return
        if self.is_instruction(number, offset - 4):
            if position == section.relocation_count:
                site.symbol_id, site.addend = add_local(self.graph, b"", number, 0).id, offset
                site.addend += site.value
            self.divert(number, Rela(offset, kind, site.symbol_id, site.addend + 4), to_thumb)

    @cython.cfunc
    def goes_straight(self, site: SiteRef, section: SectionRef, position: Index) -> cython.bint:
        """A branch that is about to get a veneer is looked at again in the next round."""
        if not decode(self.relocator, site, section, position):
            return False
        is_missing: cython.bint = not (site.symbol.section or site.symbol.flags & kinds.NEEDS_PLT)
        if site.howto.subject != kinds.CALLEE or is_missing:
            return False
        site.value = evaluate(self.relocator, site)
        trial = site[0]
        return not self.relocator.needs_thunk(cython.address(trial))

    @cython.cfunc
    def is_instruction(self, number: Index, offset: u64) -> cython.bint:
        """Whether Thumb instructions, and not constants or second halves, start here and next."""
        labels = [label for label in self.labels.of(number) if label[0] < offset + 8]
        if not labels or labels[len(labels) - 1][1] != b"t":
            return False
        while len(labels) > 1 and labels[len(labels) - 2][1] == b"t":
            labels.pop()
        start: u64 = labels.pop()[0]
        data = self.graph.sections[number].data
        # After any halfword that cannot begin a wide instruction, an instruction begins.
        first = offset
        while first > start and _is_wide(read16(data + first - 2)):
            first -= 2
        return start <= offset and not (offset - first) % 4

    @cython.cfunc
    def divert(self, number: Index, branch: Rela, to_thumb: cython.bint) -> None:
        """Point a branch at a stub that goes on to the branch's symbol and addend."""
        graph, offset = self.graph, branch.offset
        section = graph.sections + number
        code = read32(section.data + offset)
        stub = TO_THUMB if to_thumb else TO_A32
        if branch.type == arm.THM_JUMP19:
            # The stub tests the condition, so that it may be as far away as any other.
            test = 0xD001 | (code >> 6 & 15) << 8
            jumps = test.to_bytes(2, "little").hex() + 2 * TO_THUMB.code.hex()
            stub = Stub(jumps, (6, arm.THM_JUMP24, "symbol", -4), labels=[(0, b"$t")], code_bit=1)
        reach: u64 = self.relocator.table.rows[arm.THM_CALL].maximum
        # If there is no island in reach, the branch is reported as out of range.
        island = self.islands.choose(number, section.address + offset, reach) or number
        name = span_of(NAME)
        entry = self.islands.add(island, stub, name, b"_veneer", branch.symbol, branch.addend)
        if branch.type == arm.THM_JUMP19:
            home = SectionHandle(graph, graph.symbols[entry].section)
            back = add_local(graph, b"", number, offset + 4).id
            home.relocations = [(2, arm.THM_JUMP24, back, -4), *home.relocations]
            branch.type = arm.THM_JUMP24
            original, size = graph.sections[number].data, graph.sections[number].size
            copy_bytes(graph.fill_section(number, size), original, size)
            write32(graph.sections[number].data + offset, JUMP)
        section = graph.sections + number
        position = _relocation_at(section, offset)
        rows = own_relocations(graph, number, position == section.relocation_count)
        rows[position] = Rela(offset, branch.type, entry, -4)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_wide(code: u32) -> cython.bint:
    return code & 0xFFFF >= 0xE800


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _branch_type(code: u32) -> Index:
    """The relocation that suits a 32-bit branch, or 0 for any other instruction."""
    if code & 0x8000_F800 != 0x8000_F000:
        return 0
    if code >> 30 & 1:
        return arm.THM_CALL
    if code & STAYS_THUMB:
        return arm.THM_JUMP24
    return 0 if code >> 7 & 7 == 7 else arm.THM_JUMP19


@cython.cfunc
@cython.exceptval(check=False)
def _relocation_at(section: SectionRef, offset: u64) -> Index:
    """Its position, or the count if there is none."""
    for position in range(section.relocation_count):
        if section.relocations[position].offset == offset and section.relocations[position].type:
            return position
    return section.relocation_count
