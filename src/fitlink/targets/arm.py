"""Arm's M profile, from Cortex-M0 up (AAELF32, "Relocation").

All code is Thumb, and a function's address has bit 0 set to say so. Relocations keep their addends
in the instruction. A 32-bit instruction is two little-endian halfwords, so in the slices below the
first is bits 0 to 15 and the second bits 16 to 31.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.native.types import Bytes, Index, i64, sign_extend, u8, write32
from cython.cimports.fitlink.targets.engine import (
    Engine,
    HowtoRef,
    SiteRef,
    Table,
    in_range,
    retype,
)

from fitlink.model.files import InputFile
from fitlink.model.options import Options
from fitlink.model.statements import OutputSection, Segment
from fitlink.targets.attributes import read_attributes, write_attributes
from fitlink.targets.base import Stub, Target
from fitlink.targets.engine import ANY, either, signed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import Statement

ABS32 = cython.declare(Index, 2)
REL32 = cython.declare(Index, 3)
THM_CALL = cython.declare(Index, 10)
THM_JUMP24 = cython.declare(Index, 30)
TARGET1 = cython.declare(Index, 38)
THM_MOVT_ABS = cython.declare(Index, 48)
GOT_PREL = cython.declare(Index, 96)
THUMB_ADDRESS = cython.declare(Index, 256)  # The linker's own, for veneers.

EABI_VERSION_5 = 0x0500_0000
CPU_ARCH = 6
WITHOUT_THUMB2 = (11, 12, 16)  # v6-M, v6S-M and v8-M Baseline


def _table() -> Table:
    table = Table("R_ARM_", THUMB_ADDRESS, THUMB_ADDRESS + 1)
    add = table.add
    zero, place = kinds.FROM_ZERO, kinds.FROM_PLACE
    branch = kinds.BRANCH | kinds.PATCHED
    long_branch = ((1, 11, 16), (12, 10, 0), (22, 1, 27), (23, 1, 29), (24, 1, 10))
    low_half = ((0, 8, 16), (8, 3, 28), (11, 1, 10), (12, 4, 0))
    high_half = ((16, 8, 16), (24, 3, 28), (27, 1, 10), (28, 4, 0))
    add(0, "NONE", kinds.NOTHING)
    add(ABS32, "ABS32", kinds.SYMBOL, zero, 4)
    add(REL32, "REL32", kinds.SYMBOL, place, 4)
    add(5, "ABS16", kinds.SYMBOL, zero, 2, either(16))
    add(8, "ABS8", kinds.SYMBOL, zero, 1, either(8))
    add(THM_CALL, "THM_CALL", kinds.CALLEE, place, 4, signed(25), long_branch, branch)
    add(THM_JUMP24, "THM_JUMP24", kinds.CALLEE, place, 4, signed(25), long_branch, branch)
    add(TARGET1, "TARGET1", kinds.SYMBOL, zero, 4, flags=kinds.REFINED)
    add(40, "V4BX", kinds.NOTHING)
    add(41, "TARGET2", kinds.SYMBOL, place, 4, flags=kinds.REFINED)
    add(42, "PREL31", kinds.SYMBOL, place, 4, signed(31), ((0, 31, 0),))
    add(47, "THM_MOVW_ABS_NC", kinds.SYMBOL, zero, 4, ANY, low_half)
    add(THM_MOVT_ABS, "THM_MOVT_ABS", kinds.SYMBOL, zero, 4, ANY, high_half)
    add(GOT_PREL, "GOT_PREL", kinds.GOT_SLOT, place, 4)
    add(102, "THM_JUMP11", kinds.CALLEE, place, 2, signed(12), ((1, 11, 0),))
    add(103, "THM_JUMP8", kinds.CALLEE, place, 2, signed(9), ((1, 8, 0),))
    add(THUMB_ADDRESS, "ABS32", kinds.SYMBOL, zero, 4, flags=kinds.PATCHED)
    return table


@cython.final
@cython.cclass
class ArmEngine(Engine):
    target1: Index
    target2: Index

    def __init__(self, graph: Graph, options: Options, word_size: u8, table: Table) -> None:
        super().__init__(graph, options, word_size, table)
        self.target1 = REL32 if options.target1_relative else ABS32
        self.target2 = {"rel": REL32, "abs": ABS32, "got-rel": GOT_PREL}[options.target2]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def refine(self, site: SiteRef) -> cython.int:
        retype(self, site, self.target1 if site.howto.type == TARGET1 else self.target2)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        if site.howto.type == THUMB_ADDRESS:
            site.value |= 1
        elif site.symbol.section == kinds.NOWHERE:
            write32(contents + site.offset, 0xBF00_E000)  # A missing weak function: b next; nop
            return 1
        elif in_range(site.howto, site.value):
            site.value = _flip_high_bits(site.value)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def implicit_addend(self, howto: HowtoRef, place: Bytes) -> i64:
        addend = Engine.implicit_addend(self, howto, place)
        if howto.type in (THM_CALL, THM_JUMP24):
            return _flip_high_bits(addend)
        # MOVT holds the whole addend, as MOVW does, and not its upper half.
        return sign_extend(addend >> 16, 16) if howto.type == THM_MOVT_ABS else addend


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _flip_high_bits(offset: i64) -> i64:
    """Bits 22 and 23 of a forward branch are stored inverted, for the sake of Thumb-1's BL."""
    return offset ^ 0xC0_0000 if offset >= 0 else offset


class Arm(Target):
    machine = elf.EM_ARM
    word_size = 4
    engine_class = ArmEngine
    relocations = _table()

    image_base = 0x8000
    bare_metal = True
    code_bit = 1
    thread_block = 8
    has_thunks = True
    branch_bias = 4
    attributes_section = (b".ARM.attributes", elf.SHT_ARM_ATTRIBUTES)

    has_thumb2 = False

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        self.flags = EABI_VERSION_5
        merged: dict[int, int | bytes] = {}
        for file in {file.attributes: file for file in objects}.values():
            attributes = read_attributes(
                file, b"aeabi", lambda tag: tag in (4, 5) or (tag > 32 and tag % 2 == 1)
            )
            self.has_thumb2 |= attributes.get(CPU_ARCH, 11) not in WITHOUT_THUMB2
            merged = attributes | merged
        self.attributes = write_attributes(b"aeabi", dict(sorted(merged.items())))

    def thunk(self, section_flags: int, distance: int) -> Stub:
        if self.has_thumb2:  # ldr.w pc, [pc]
            return Stub(
                "dff800f0 00000000",
                (4, THUMB_ADDRESS, "symbol", 0),
                labels=[(0, b"$t"), (4, b"$d")],
            )
        # push {r0, r1}; ldr r0, [pc, #4]; str r0, [sp, #4]; pop {r0, pc}
        return Stub(
            "03b4 0148 0190 01bd 00000000",
            (8, THUMB_ADDRESS, "symbol", 0),
            labels=[(0, b"$t"), (8, b"$d")],
        )

    def layout_extras(self) -> dict[str, list[Statement]]:
        from fitlink.script.default import provide, section, take

        index = section(
            b".ARM.exidx",
            provide(b"__exidx_start", hidden=True),
            take(b".ARM.exidx*"),
            provide(b"__exidx_end", hidden=True),
        )
        return {
            "after read-only data": [section(b".ARM.extab", take(b".ARM.extab*")), index],
            "before zeros": [provide(b"__bss_start__")],
            "after the end": [
                provide(name) for name in (b"__bss_end__", b"_bss_end__", b"__end__")
            ],
        }

    def extra_segments(self, outputs: list[OutputSection]) -> list[Segment]:
        tables = [section for section in outputs if section.type == elf.SHT_ARM_EXIDX]
        return [Segment(elf.PT_ARM_EXIDX, tables[:1])] if tables else []
