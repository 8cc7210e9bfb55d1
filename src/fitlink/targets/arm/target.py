"""Arm's M profile, from Cortex-M0 up (AAELF32, "Relocation").

All code is Thumb, and a function's address has bit 0 set to say so. Relocations keep their addends
in the instruction. A 32-bit instruction is two little-endian halfwords, so in the slices below the
first is bits 0 to 15 and the second bits 16 to 31.

A call reaches 16 MiB, which is less than the distance from flash to RAM, so veneers are common.
They may use only what the core has: Cortex-M0 can load no high register, and execute-only code can
load no constant at all.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, address_of
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read16, starts_with, write16, write32
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u8, u16, u64
from cython.cimports.fitlink.targets.relocate import (
    HowtoRef,
    Relocator,
    SiteRef,
    Table,
    in_range,
    retype,
)

from fitlink.diagnostics import foreign_input
from fitlink.model.files import InputFile
from fitlink.model.options import Options
from fitlink.model.statements import OutputSection, Segment
from fitlink.targets.arm.attributes import Attributes
from fitlink.targets.arm.exidx import PT_ARM_EXIDX, SHT_ARM_EXIDX, UnwindIndex
from fitlink.targets.base import BranchSite, Stub, Target
from fitlink.targets.cpus import ArmCpu
from fitlink.targets.relocate import ANY, either, signed, unsigned

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import Statement
    from fitlink.targets.arm.cmse import Gateways

SHT_ARM_ATTRIBUTES = 0x7000_0003

ABS32 = cython.declare(Index, 2)
REL32 = cython.declare(Index, 3)
ABS16 = cython.declare(Index, 5)
ABS8 = cython.declare(Index, 8)
SBREL32 = cython.declare(Index, 9)
CALL = cython.declare(Index, 10)
PC8 = cython.declare(Index, 11)
JUMP24 = cython.declare(Index, 30)
TARGET1 = cython.declare(Index, 38)
TARGET2 = cython.declare(Index, 41)
MOVW_ABS = cython.declare(Index, 47)
MOVT_ABS = cython.declare(Index, 48)
MOVW_PREL = cython.declare(Index, 49)
MOVT_PREL = cython.declare(Index, 50)
JUMP6 = cython.declare(Index, 52)
ALU_PREL = cython.declare(Index, 53)
PC12 = cython.declare(Index, 54)
ABS32_NOI = cython.declare(Index, 55)
REL32_NOI = cython.declare(Index, 56)
MOVW_BREL_NC = cython.declare(Index, 87)
MOVT_BREL = cython.declare(Index, 88)
MOVW_BREL = cython.declare(Index, 89)
GOT_PREL = cython.declare(Index, 96)
ALU_ABS_G0 = cython.declare(Index, 132)
ALU_ABS_G3 = cython.declare(Index, 135)
# The linker's own types, for veneers. They set bit 0 even if the symbol is not a function.
THUMB_WORD = cython.declare(Index, 256)
THUMB_MOVW = cython.declare(Index, 257)
THUMB_BYTE = cython.declare(Index, 258)

STAYS_THUMB = cython.declare(u16, 0x1000)  # The bit that makes a call BL and not BLX,
ADDS_OFFSET = cython.declare(u16, 0x80)  # the one that makes LDR add to the PC,
SUBTRACTS = cython.declare(u16, 0xA0)  # and those that make ADR subtract from it.

CALL_BITS, THUMB1_CALL_BITS = 25, 23  # Before Armv6T2, a call reaches only 4 MiB.

# e_flags. Version 4 of the ABI is a draft of version 5.
EABI_VERSION, EABI_VERSION_4, EABI_VERSION_5 = 0xFF00_0000, 0x0400_0000, 0x0500_0000
HAS_ENTRY, SOFT_FLOAT, HARD_FLOAT = 0x2, 0x200, 0x400
OS_ABI = 7  # In e_ident.
OS_ABIS = (elf.ELFOSABI_NONE, 3, 64)  # The others are GNU's extensions, and Arm's symbol versions.


def _table(call_bits: int) -> Table:
    table = Table("R_ARM_", THUMB_WORD, THUMB_BYTE + 1)
    _add_data(table)
    _add_instructions(table, call_bits)
    return table


def _add_data(table: Table) -> None:
    add, symbol, relaxable = table.add, kinds.SYMBOL, kinds.RELAXABLE
    zero, place, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_GOT
    for number, name in ((0, "NONE"), (40, "V4BX"), (100, "GNU_VTENTRY"), (101, "GNU_VTINHERIT")):
        add(number, name, kinds.NOTHING)
    add(ABS32, "ABS32", symbol, zero, 4, flags=relaxable)
    add(REL32, "REL32", symbol, place, 4, flags=relaxable)
    add(ABS16, "ABS16", symbol, zero, 2, either(16), flags=relaxable)
    add(ABS8, "ABS8", symbol, zero, 1, either(8), flags=relaxable)
    add(SBREL32, "SBREL32", symbol, zero, 4, flags=relaxable | kinds.PATCHED)
    add(24, "GOTOFF32", symbol, got, 4, flags=relaxable)
    add(25, "BASE_PREL", kinds.GOT_BASE, place, 4)
    add(26, "GOT_BREL", kinds.GOT_SLOT, got, 4)
    add(TARGET1, "TARGET1", symbol, zero, 4, flags=relaxable)
    add(TARGET2, "TARGET2", symbol, place, 4, flags=relaxable)
    add(42, "PREL31", symbol, place, 4, signed(31), ((0, 31, 0),), relaxable)
    add(ABS32_NOI, "ABS32_NOI", symbol, zero, 4, flags=relaxable)
    add(REL32_NOI, "REL32_NOI", symbol, place, 4, flags=relaxable)
    add(95, "GOT_ABS", kinds.GOT_SLOT, zero, 4)
    add(GOT_PREL, "GOT_PREL", kinds.GOT_SLOT, place, 4)
    add(104, "TLS_GD32", kinds.TLS_PAIR, place, 4)
    add(105, "TLS_LDM32", kinds.TLS_MODULE, place, 4)
    add(106, "TLS_LDO32", kinds.DTP_OFFSET, zero, 4)
    add(107, "TLS_IE32", kinds.TP_SLOT, place, 4)
    add(108, "TLS_LE32", kinds.TP_OFFSET, zero, 4)
    add(THUMB_WORD, "ABS32", symbol, zero, 4, flags=kinds.PATCHED)


def _add_instructions(table: Table, call_bits: int) -> None:
    add, symbol, callee = table.add, kinds.SYMBOL, kinds.CALLEE
    zero, place, aligned = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_ALIGNED_PLACE
    relaxable, patched = kinds.RELAXABLE, kinds.PATCHED
    both, branch = relaxable | patched, kinds.BRANCH | patched
    far = ((1, 11, 16), (12, 10, 0), (22, 1, 27), (23, 1, 29), (24, 1, 10))
    conditional = ((1, 11, 16), (12, 6, 0), (18, 1, 29), (19, 1, 27), (20, 1, 10))
    low = ((0, 8, 16), (8, 3, 28), (11, 1, 10), (12, 4, 0))
    high = ((16, 8, 16), (24, 3, 28), (27, 1, 10), (28, 4, 0))
    add(CALL, "THM_CALL", callee, place, 4, signed(call_bits), far, branch)
    add(JUMP24, "THM_JUMP24", callee, place, 4, signed(25), far, branch)
    add(51, "THM_JUMP19", callee, place, 4, signed(21), conditional, branch)
    add(102, "THM_JUMP11", callee, place, 2, signed(12), ((1, 11, 0),), patched)
    add(103, "THM_JUMP8", callee, place, 2, signed(9), ((1, 8, 0),), patched)
    add(JUMP6, "THM_JUMP6", callee, place, 2, unsigned(7), ((1, 5, 3), (6, 1, 9)), patched)
    add(PC8, "THM_PC8", symbol, aligned, 2, (0, 1020), ((2, 8, 0),), relaxable, 4)
    add(PC12, "THM_PC12", symbol, aligned, 4, (-4095, 4095), ((0, 12, 16),), both)
    add(ALU_PREL, "THM_ALU_PREL_11_0", symbol, aligned, 4, (-4095, 4095), low[:3], both)
    add(MOVW_ABS, "THM_MOVW_ABS_NC", symbol, zero, 4, ANY, low, relaxable)
    add(MOVT_ABS, "THM_MOVT_ABS", symbol, zero, 4, ANY, high, relaxable)
    add(MOVW_PREL, "THM_MOVW_PREL_NC", symbol, place, 4, ANY, low, relaxable)
    add(MOVT_PREL, "THM_MOVT_PREL", symbol, place, 4, ANY, high, relaxable)
    add(MOVW_BREL_NC, "THM_MOVW_BREL_NC", symbol, zero, 4, ANY, low, both)
    add(MOVT_BREL, "THM_MOVT_BREL", symbol, zero, 4, ANY, high, both)
    add(MOVW_BREL, "THM_MOVW_BREL", symbol, zero, 4, unsigned(16), low, both)
    for byte, group in enumerate(["G0_NC", "G1_NC", "G2_NC", "G3"]):
        field = ((8 * byte, 8, 0),)
        add(ALU_ABS_G0 + byte, f"THM_ALU_ABS_{group}", symbol, zero, 2, ANY, field, relaxable)
    add(THUMB_MOVW, "THM_MOVW_ABS_NC", symbol, zero, 4, ANY, low, patched)
    add(THUMB_BYTE, "THM_ALU_ABS_G0_NC", symbol, zero, 2, ANY, ((0, 8, 0),), patched)


@cython.final
@cython.cclass
class ArmRelocator(Relocator):
    target1: Index
    target2: Index
    static_base: u64  # What r9 holds in code whose data can move: the start of that data.

    def __init__(self, graph: Graph, options: Options, word_size: u8, table: Table) -> None:
        super().__init__(graph, options, word_size, table)
        self.target1 = REL32 if options.target1_relative else ABS32
        self.target2 = {"rel": REL32, "abs": ABS32, "got-rel": GOT_PREL}[options.target2]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def takes_own_address(self, section: SectionRef) -> cython.bint:
        """Whether an ADR.W reaches back to the section's start, with or without the Thumb bit."""
        for end in range(4, section.size + 1, 2):
            first, second = read16(section.data + end - 4), read16(section.data + end - 2)
            distance = (first >> 10 & 1) << 11 | (second >> 12 & 7) << 8 | second & 0xFF
            if first & 0xFBFF == 0xF2AF and (end & ~3) - distance in (0, 1):
                return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_type(self, site: SiteRef) -> cython.int:
        kind = site.howto.type
        if kind in (TARGET1, TARGET2):
            retype(self, site, self.target1 if kind == TARGET1 else self.target2)
        if site.symbol.type == elf.STT_FUNC and site.howto.subject == kinds.SYMBOL:
            # The ABI ORs bit 0 into the sum, so a hand-written `handler + 1` does not carry.
            plain: cython.bint = kind in (ABS16, ABS8, PC8, PC12, ABS32_NOI, REL32_NOI)
            site.addend -= address_of(self.graph, site.symbol) & (1 if plain else site.addend & 1)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        kind, place = site.howto.type, contents + site.offset
        if site.howto.subject == kinds.CALLEE:
            return _patch_branch(self, site, place)
        if kind >= THUMB_WORD:
            site.value |= 1
        elif kind not in (PC12, ALU_PREL):
            site.value = sign_extend(site.value - self.static_base, 32)
        elif in_range(site.howto, site.value):
            # These instructions hold an unsigned distance, and other bits give its direction.
            bits = ADDS_OFFSET if kind == PC12 else SUBTRACTS
            wanted: cython.bint = (site.value < 0) == (kind == ALU_PREL)
            write16(place, read16(place) & ~bits | (bits if wanted else 0))
            site.value = -site.value if site.value < 0 else site.value
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def implicit_addend(self, howto: HowtoRef, place: Bytes) -> i64:
        addend, kind = Relocator.implicit_addend(self, howto, place), howto.type
        if howto.flags & kinds.WHOLE:
            return addend
        if kind in (CALL, JUMP24):
            return _flip_high_bits(addend)
        if kind in (PC8, JUMP6):  # These only go forwards, so their greatest value stands for -4.
            return (addend + 4 & (0x3FF if kind == PC8 else 0x7F)) - 4
        if kind == PC12:
            return addend & 0xFFF if read16(place) & ADDS_OFFSET else -(addend & 0xFFF)
        if kind == ALU_PREL:
            return -(addend & 0xFFF) if read16(place) & SUBTRACTS else addend & 0xFFF
        # Each instruction that takes a part of an address holds the whole addend.
        if MOVW_ABS <= kind <= MOVT_PREL or MOVW_BREL_NC <= kind <= MOVW_BREL:
            return sign_extend(addend >> howto.slices[0].source, 16)
        return place[0] if ALU_ABS_G0 <= kind <= ALU_ABS_G3 else addend


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _patch_branch(relocator: Relocator, site: SiteRef, place: Bytes) -> cython.bint:
    kind = site.howto.type
    if site.symbol.section == kinds.NOWHERE:
        # A missing weak function is skipped. A branch may end an IT block, so it stays one.
        if kind == JUMP6:
            write16(place, 0xBF00)  # nop
            return True
        if kind == CALL:
            write32(place, 0xBF00_E000)  # b next; nop
            return True
        site.value = site.howto.size - 4
    if kind in (CALL, JUMP24) and in_range(site.howto, site.value):
        write16(place + 2, read16(place + 2) | STAYS_THUMB)
        site.value = _flip_high_bits(site.value)
        retype(relocator, site, JUMP24)  # The same field, whose limits allow for the flipped bits.
    return False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _flip_high_bits(offset: i64) -> i64:
    """Bits 22 and 23 of a forward branch are stored inverted, for the sake of Thumb-1's BL."""
    return offset ^ 0xC0_0000 if offset >= 0 else offset


def _veneer(code: str, *relocations: tuple[int, int, int]) -> Stub:
    """Each relocation is an offset, a type and an addend. One for a whole word marks a constant."""
    constants = [(at, b"$d") for at, kind, _ in relocations if kind in (THUMB_WORD, REL32)]
    rows = [(at, kind, "symbol", addend) for at, kind, addend in relocations]
    return Stub(code, *rows, labels=[(0, b"$t"), *constants])


# ldr.w pc, [pc]
LOAD = _veneer("dff800f0 00000000", (4, THUMB_WORD, 0))
# movw ip, #low; movt ip, #high; bx ip
MOVE = _veneer("40f2000c c0f2000c 6047", (0, THUMB_MOVW, 0), (4, MOVT_ABS, 0))
# push {r0, r1}; ldr r0, [pc, #4]; str r0, [sp, #4]; pop {r0, pc}
NARROW_LOAD = _veneer("03b4 0148 0190 01bd 00000000", (8, THUMB_WORD, 0))
# The same, with movs r0, #byte and three times lsls r0, #8; adds r0, #byte for the load.
NARROW_MOVE = _veneer(
    "03b4 0020 0002 0030 0002 0030 0002 0030 0190 01bd",
    *[(2 + 4 * step, ALU_ABS_G3 - step, 0) for step in range(3)],
    (14, THUMB_BYTE, 0),
)
# movw ip, #low; movt ip, #high; add pc, ip
RELATIVE_MOVE = _veneer("40f2000c c0f2000c e744", (0, MOVW_PREL, -12), (4, MOVT_PREL, -8))
# push {r0}; ldr r0, [pc, #8]; mov ip, r0; pop {r0}; add pc, ip; nop
NARROW_RELATIVE = _veneer("01b4 0248 8446 01bc e744 00bf 00000000", (12, REL32, 0))


class Arm(Target):
    cpu = ArmCpu()
    relocator_class = ArmRelocator
    relocations = _table(CALL_BITS)

    known_flags = EABI_VERSION | HAS_ENTRY | SOFT_FLOAT | HARD_FLOAT
    image_base = 0x8000
    always_bare_metal = True
    thread_block = 8
    has_thunks = True
    branch_bias = 4
    attributes_section = (b".ARM.attributes", SHT_ARM_ATTRIBUTES)
    # ldr r3, [pc, #4]; add r3, pc; ldmia r3!, {r0, r1, r2}; bx r2; .word table - . + 2
    registration = _veneer("014b 7b44 07cb 1047 02000000", (8, REL32, 0))

    gateways: "Gateways | None" = None

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        for file in objects:
            self._check_abi(file)
        self.core = core = Attributes(self, objects)
        if not core.has_long_calls:
            self.relocations = _table(THUMB1_CALL_BITS)
            cython.cast(ArmRelocator, self.relocator).table = self.relocations
        self.flags = EABI_VERSION_5 | (HARD_FLOAT if core.hard_float else SOFT_FLOAT)
        self.attributes = core.to_bytes()
        self.index = UnwindIndex(self.graph, self.options.merge_exidx)
        options, entries = self.options, _secure_entries(self.graph)
        if (entries or options.in_implib or options.out_implib) and not options.relocatable:
            from fitlink.targets.arm.cmse import Gateways

            self.gateways = Gateways(self, entries, core.has_trustzone)

    def _check_abi(self, file: InputFile) -> None:
        """The ABI before the EABI, and FDPIC, call functions in other ways."""
        version, os_abi = file.flags & EABI_VERSION, file.identity[OS_ABI]
        if version not in (EABI_VERSION_4, EABI_VERSION_5):
            found = f"version {version >> 24} of Arm's EABI, and not 4 or 5"
        elif os_abi not in OS_ABIS:
            found = f"the OS ABI {os_abi}, which is not supported"
        else:
            return
        if self.has_code(file):
            raise foreign_input(file, f"its code is built for {found}")

    def thunk(self, site: BranchSite) -> Stub | None:
        """The smallest veneer that the core can run."""
        core, readable = self.core, not site.section_flags & self.cpu.execute_only_flag
        if self.options.pic_veneer:
            return RELATIVE_MOVE if core.has_movw else NARROW_RELATIVE if readable else None
        if core.has_movw:
            return LOAD if core.has_thumb2 and readable else MOVE
        return NARROW_LOAD if readable else NARROW_MOVE

    def adjust(self, outputs: list[OutputSection]) -> bool:
        data = [each for each in outputs if each.allocated and each.flags & elf.SHF_WRITE]
        base = min([each.address for each in data if each.size], default=0)
        cython.cast(ArmRelocator, self.relocator).static_base = base
        if (self.gateways and self.gateways.place(outputs)) or self.index.edit(outputs):
            return True
        if self.gateways:
            self.gateways.check_reach()
        return False

    def finish(self) -> dict[bytes, bytes]:
        return self.gateways.finish() if self.gateways else {}

    def layout_extras(self) -> dict[str, list[Statement]]:
        from fitlink.script.default import provide, section, take

        index = section(
            b".ARM.exidx",
            provide(b"__exidx_start", hidden=True),
            take(b".ARM.exidx* .gnu.linkonce.armexidx.*"),
            provide(b"__exidx_end", hidden=True),
        )
        tables = section(b".ARM.extab", take(b".ARM.extab* .gnu.linkonce.armextab.*"))
        ends = (b"__bss_end__", b"_bss_end__", b"__end__")
        return {
            "after read-only data": [tables, index],
            "before zeros": [provide(b"__bss_start__")],
            "after the end": [provide(name) for name in ends],
        }

    def extra_segments(self, outputs: list[OutputSection]) -> list[Segment]:
        tables = [section for section in outputs if section.type == SHT_ARM_EXIDX]
        return [Segment(PT_ARM_EXIDX, tables[:1])] if tables else []


def _secure_entries(graph: Graph) -> list[int]:
    """The symbols by which compilers mark the functions that non-secure code may call."""
    entries = []
    number: Index
    for number in range(graph.symbol_count):
        symbol = graph.symbols + number
        if symbol.section >= kinds.FIRST_SECTION and starts_with(symbol.name, b"__acle_se_"):
            entries.append(number)
    return entries
