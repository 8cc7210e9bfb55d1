"""Two errata of the Cortex-A53 that compilers leave to the linker.

- 843419: after an ADRP in the last two words of a page, and then a load or store, an access based
  on the ADRP's register within two instructions may use the wrong address.
- 835769: a 64-bit multiply-accumulate straight after a load or store may give the wrong result.

A branch breaks either sequence, so its last instruction moves to a stub and a branch takes its
place. That stays right wherever later rounds of layout put the code.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.bytes import copy_bytes, read32, span_of, write32
from cython.cimports.fitlink.native.types import Bytes, Index, u32, u64
from cython.cimports.fitlink.targets.islands import Islands, own_relocations

from fitlink.model.handles import SectionHandle, add_local
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Stub, Target
from fitlink.targets.mapping_symbols import DATA, MappingSymbols

JUMP26 = cython.declare(Index, 282)
BRANCH = cython.declare(u32, 0x1400_0000)
REACH = cython.declare(u64, (1 << 27) - 4)
REGISTER = cython.declare(u32, 31)


def fix_errata(target: Target, outputs: list[OutputSection]) -> bool:
    """Break the sequences that the options ask for, and return whether there were any."""
    changed = False
    if target.options.fix_843419 or target.options.fix_835769:
        for output in outputs:
            if output.flags & elf.SHF_EXECINSTR:
                changed |= Repairs(target, output).run()
    return changed


@cython.final
@cython.cclass
class Repairs:
    graph: Graph
    islands: Islands
    pages: cython.bint
    products: cython.bint
    labels: MappingSymbols

    def __init__(self, target: Target, output: OutputSection) -> None:
        self.graph = target.graph
        self.islands = Islands(target, output)
        self.pages, self.products = target.options.fix_843419, target.options.fix_835769
        self.labels = MappingSymbols(target.graph)

    def run(self) -> bool:
        for i in range(self.islands.code.count):
            number = self.islands.code.data[i]
            section = self.graph.sections + number
            if not section.data or section.state & kinds.SYNTHETIC:
                continue
            found: list[tuple[int, int, int]] = []  # The first and last offsets, and the erratum.
            if self.pages:
                _find_843419(section.data, section.size, section.address, found)
            if self.products:
                _find_835769(section.data, section.size, found)
            if found:
                self.repair(number, self.outside_data(number, found))
        return bool(self.islands.commit())

    def outside_data(self, number: Index, found: list[tuple[int, int, int]]) -> dict[int, int]:
        """Constants among the code may look like instructions. A $d symbol marks their start."""
        labels = [(offset, letter == DATA) for offset, letter in self.labels.of(number)]
        wanted = {}
        passed, in_data = 0, False
        for first, last, erratum in sorted(found):
            while passed < len(labels) and labels[passed][0] <= first:
                in_data = labels[passed][1]
                passed += 1
            ahead = labels[passed : passed + 4]
            if not in_data and not any([is_data and at <= last for at, is_data in ahead]):
                wanted[last] = erratum
        return wanted

    def repair(self, number: Index, errata: dict[int, int]) -> None:
        """Move the instructions at these offsets to stubs, with their relocations."""
        if not errata:
            return
        graph = self.graph
        section = graph.sections + number
        count, address, original = section.relocation_count, section.address, section.data
        rows = own_relocations(graph, number, len(errata))
        code = graph.fill_section(number, section.size)
        copy_bytes(code, original, section.size)
        stubs: dict[int, SectionHandle] = {}
        offset: u64
        for offset, erratum in errata.items():
            moved = (read32(code + offset) | int(BRANCH) << 32).to_bytes(8, "little")
            stub = Stub(moved.hex(), (4, JUMP26, "symbol", 4), labels=[(0, b"$x")])
            # If there is no island in reach, the branches are reported as out of range.
            island = self.islands.choose(number, address + offset, REACH) or number
            back = add_local(graph, b"", number, offset).id
            name = b"erratum_%d" % erratum
            entry = self.islands.add(island, stub, span_of(name), b"_veneer", back, 0)
            stubs[offset] = SectionHandle(graph, graph.symbols[entry].section)
            write32(code + offset, BRANCH)
            there = add_local(graph, b"", stubs[offset].id, 0).id
            rows[count + cython.cast(Index, len(stubs)) - 1] = Rela(offset, JUMP26, there, 0)
        for i in range(count):
            if rows[i].offset in stubs:
                home = stubs[rows[i].offset]
                row = (0, rows[i].type, rows[i].symbol, rows[i].addend)
                home.relocations = [row, *home.relocations]
                rows[i] = Rela(rows[i].offset, 0, 0, 0)


@cython.cfunc
def _find_843419(
    code: Bytes, size: u64, address: u64, found: list[tuple[int, int, int]]
) -> cython.int:
    offset: u64 = 0 if address & 0xFFF == 0xFFC else (0xFF8 - address) & 0xFFF
    while offset + 12 <= size:
        first, second = read32(code + offset), read32(code + offset + 4)
        loads_pair: cython.bint = second & 0x3A40_0000 == 0x2840_0000
        if first & 0x9F00_0000 == 0x9000_0000 and _is_access(second) and not loads_pair:
            third = read32(code + offset + 8)
            if _uses_page(third, first):
                found.append((offset, offset + 8, 843419))
            elif (
                offset + 16 <= size
                and third & 0x7C00_0000 != BRANCH
                and _uses_page(read32(code + offset + 12), first)
            ):
                found.append((offset, offset + 12, 843419))
        offset += 4 if (address + offset) & 0xFFF == 0xFF8 else 0xFFC
    return 0


@cython.cfunc
def _find_835769(code: Bytes, size: u64, found: list[tuple[int, int, int]]) -> cython.int:
    offset: u64 = 4
    while offset + 4 <= size:
        if _accumulates(read32(code + offset)) and _is_access(read32(code + offset - 4)):
            found.append((offset - 4, offset, 835769))
        offset += 4
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_access(instruction: u32) -> cython.bint:
    return instruction & 0x0A00_0000 == 0x0800_0000


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _uses_page(instruction: u32, adrp: u32) -> cython.bint:
    """Whether this is a load or store at an unsigned offset from the ADRP's register."""
    is_offset: cython.bint = instruction & 0x3B00_0000 == 0x3900_0000
    return is_offset and instruction >> 5 & REGISTER == adrp & REGISTER


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _accumulates(instruction: u32) -> cython.bint:
    """MADD, MSUB and their widening forms. With the zero register to add, they only multiply."""
    return (
        instruction >> 24 == 0x9B
        and instruction >> 21 & 7 in (0, 1, 5)
        and instruction >> 10 & REGISTER != REGISTER
    )
