"""AArch64 Linux (AAELF64, "Relocation", and the System V ABI for the Arm 64-bit Architecture).

An address is a 4 KiB page, which ADRP finds within 4 GiB, plus an offset in that page. The large
code model builds it 16 bits at a time instead. Calls reach 128 MiB; past that they go through a
thunk, which may use x16 and x17.

In an executable, thread-local data is at a fixed offset from the thread pointer, so the calls of
descriptors go. Every code model's sequence ends with two instructions that leave the offset in x0.
Those two become MOVZ and MOVK (local exec) or, for a library's variable, ADRP and LDR (initial
exec), and the others become NOP. So no instruction needs to know of its neighbours.
"""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SectionRef
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read32, write32
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u32
from cython.cimports.fitlink.targets.islands import StubChooser
from cython.cimports.fitlink.targets.relocate import Relocator, SiteRef, Table, in_range, retype

from fitlink.diagnostics import Diagnostic
from fitlink.model.files import InputFile
from fitlink.model.statements import OutputSection
from fitlink.targets.aarch64.attributes import FEATURES, merge_features
from fitlink.targets.aarch64.errata import fix_errata
from fitlink.targets.base import Stub, Target, either, signed, system_folders, unsigned
from fitlink.targets.cpus import AArch64Cpu
from fitlink.targets.relocate import ANY

ADR_PREL_PG_HI21 = cython.declare(Index, 275)
ADD_ABS_LO12_NC = cython.declare(Index, 277)
JUMP26 = cython.declare(Index, 282)
LDST64_ABS_LO12_NC = cython.declare(Index, 286)
TLSIE_PAGE = cython.declare(Index, 541)
TLSIE_LOAD = cython.declare(Index, 542)
TLSDESC_ADR_PREL21 = cython.declare(Index, 561)
TLSDESC_ADD_LO12 = cython.declare(Index, 564)
TLSDESC_ADD = cython.declare(Index, 568)
TLSDESC_CALL = cython.declare(Index, 569)
# The linker's own types, for its stubs and for what it relaxes.
SLOT_PAGE = cython.declare(Index, 1030)
SLOT_LOAD = cython.declare(Index, 1031)
SLOT_ADD = cython.declare(Index, 1032)
CALLEE_PAGE = cython.declare(Index, 1033)
CALLEE_ADD = cython.declare(Index, 1034)
CALLEE_DISTANCE = cython.declare(Index, 1035)
TO_NOP = cython.declare(Index, 1036)
TO_MOVZ = cython.declare(Index, 1037)
TO_MOVK = cython.declare(Index, 1038)
TO_ADRP = cython.declare(Index, 1039)
TO_ADD = cython.declare(Index, 1040)
TO_LDR = cython.declare(Index, 1041)

SHT_AARCH64_ATTRIBUTES = 0x7000_0003

NOP = cython.declare(u32, 0xD503_201F)
MOVZ_HIGH = cython.declare(u32, 0xD2A0_0000)  # movz x0, #0, lsl #16
MOVK = cython.declare(u32, 0xF280_0000)
ADR = cython.declare(u32, 0x1000_0000)
ADR_MASK = cython.declare(u32, 0x9F00_0000)
ADRP = cython.declare(u32, 0x9000_0000)
LDR = cython.declare(u32, 0xF940_0000)
ADD = cython.declare(u32, 0x9100_0000)
BOTH_REGISTERS = cython.declare(u32, 0x3FF)
KEEPS = cython.declare(u32, 1 << 29)  # The bit that makes a move MOVK,
ZEROES = cython.declare(u32, 1 << 30)  # and the one that makes it MOVZ rather than MOVN.
REGISTER = cython.declare(u32, 31)

BTI = 1
DT_BTI_PLT, DT_PAC_PLT, DT_VARIANT_PCS = 0x70000001, 0x70000003, 0x70000005
# What `br x16` may land on: bti c, bti j, bti jc, paciasp and pacibsp.
LANDING_PADS = (0xD503_245F, 0xD503_249F, 0xD503_24DF, 0xD503_233F, 0xD503_237F)
SAFE_PAGE_REACH = cython.declare(i64, 0xF000_0000)  # ADRP's 4 GiB, less a margin for the layout.

# The fields of instructions: each is a range, the slices of the value, and its alignment.
PAGE = signed(33), ((12, 2, 29), (14, 19, 5)), 1
NEAR = signed(21), ((0, 2, 29), (2, 19, 5)), 1
HIGH_12 = unsigned(24), ((12, 12, 10),), 1
LOW_15 = unsigned(15), ((3, 12, 10),), 8

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    Field: TypeAlias = tuple[tuple[int, int], tuple[tuple[int, int, int], ...], int]


def _words(width: int, position: int) -> "Field":
    """An offset from the place, counted in instructions."""
    return signed(width + 2), ((2, width, position),), 4


def _low_12(scale: int, limits: tuple[int, int] = ANY) -> "Field":
    """An offset in a page, counted in units of the access."""
    return limits, ((scale, 12 - scale, 10),), 1 << scale


def _group(group: int, limits: tuple[int, int] = ANY) -> "Field":
    """The 16 bits of a move."""
    return limits, ((16 * group, 16, 5),), 1


@cython.final
@cython.cclass
class _Rows:
    """Adds the types that patch an instruction."""

    table: Table

    def __init__(self, table: Table) -> None:
        self.table = table

    def add(
        self, number: int, name: str, subject: int, origin: int, field: "Field", flags: int = 0
    ) -> None:
        limits, slices, alignment = field
        through_got = subject == kinds.GOT_SLOT or subject >= kinds.TP_SLOT
        flags |= kinds.RELAXABLE if through_got else 0
        self.table.add(number, name, subject, origin, 4, limits, slices, flags, alignment)

    def add_moves(self, first: int, stem: str, subject: int, origin: int, groups: str) -> None:
        """A move that checks its range also chooses between MOVZ and MOVN."""
        for number, group in enumerate(groups.split(), first):
            index, checked = int(group[1]), not group.endswith("_NC")
            field = _group(index, signed(16 * index + 17) if checked and index < 3 else ANY)
            self.add(number, stem + group, subject, origin, field, kinds.PATCHED if checked else 0)

    def add_offsets(self, first: int, quad: int, model: str, name: str, subject: int) -> None:
        """Local dynamic and local exec have the same types, for offsets from different bases."""
        zero = kinds.FROM_ZERO
        self.add_moves(first, f"{model}_MOVW_{name}_", subject, zero, "G2 G1 G1_NC G0 G0_NC")
        self.add(first + 5, f"{model}_ADD_{name}_HI12", subject, zero, HIGH_12)
        pairs = [(first + 6, "ADD", 0), (quad, "LDST128", 4)]
        pairs += [(first + 8 + 2 * scale, f"LDST{8 << scale}", scale) for scale in range(4)]
        for number, use, scale in pairs:
            stem = f"{model}_{use}_{name}_LO12"
            self.add(number, stem, subject, zero, _low_12(scale, unsigned(12)))
            self.add(number + 1, stem + "_NC", subject, zero, _low_12(scale))


def _table() -> Table:
    table = Table("R_AARCH64_", SLOT_PAGE, TO_LDR + 1)
    zero, place = kinds.FROM_ZERO, kinds.FROM_PLACE
    table.add(0, "NONE", kinds.NOTHING)
    table.add(256, "NONE", kinds.NOTHING)
    table.add(257, "ABS64", kinds.SYMBOL, zero, 8)
    table.add(258, "ABS32", kinds.SYMBOL, zero, 4, either(32))
    table.add(259, "ABS16", kinds.SYMBOL, zero, 2, either(16))
    table.add(260, "PREL64", kinds.SYMBOL, place, 8)
    table.add(261, "PREL32", kinds.SYMBOL, place, 4, signed(32))
    table.add(262, "PREL16", kinds.SYMBOL, place, 2, signed(16), flags=kinds.PATCHED)
    table.add(307, "GOTREL64", kinds.SYMBOL, kinds.FROM_GOT, 8)
    table.add(308, "GOTREL32", kinds.SYMBOL, kinds.FROM_GOT, 4, signed(32))
    table.add(314, "PLT32", kinds.CALLEE, place, 4, signed(32))
    table.add(315, "GOTPCREL32", kinds.GOT_SLOT, place, 4, signed(32))
    table.add(1029, "TLS_DTPREL64", kinds.DTP_OFFSET, zero, 8)
    table.add(CALLEE_DISTANCE, "PREL64", kinds.CALLEE, place, 8)
    rows = _Rows(table)
    _add_addresses(rows)
    _add_thread_local(rows)
    _add_own(rows)
    return table


def _add_addresses(rows: _Rows) -> None:
    add, symbol, slot, callee = rows.add, kinds.SYMBOL, kinds.GOT_SLOT, kinds.CALLEE
    zero, place, page, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_PAGE, kinds.FROM_GOT
    patched, offset = kinds.PATCHED, kinds.PAGE_OFFSET
    for group in range(3):
        fitting = _group(group, unsigned(16 * group + 16))
        add(263 + 2 * group, f"MOVW_UABS_G{group}", symbol, zero, fitting)
        add(264 + 2 * group, f"MOVW_UABS_G{group}_NC", symbol, zero, _group(group))
    add(269, "MOVW_UABS_G3", symbol, zero, _group(3))
    rows.add_moves(270, "MOVW_SABS_", symbol, zero, "G0 G1 G2")
    rows.add_moves(287, "MOVW_PREL_", symbol, place, "G0 G0_NC G1 G1_NC G2 G2_NC G3")
    rows.add_moves(300, "MOVW_GOTOFF_", slot, got, "G0 G0_NC G1 G1_NC G2 G2_NC G3")
    add(273, "LD_PREL_LO19", symbol, place, _words(19, 5), patched)
    add(274, "ADR_PREL_LO21", symbol, place, NEAR, patched)
    add(ADR_PREL_PG_HI21, "ADR_PREL_PG_HI21", symbol, page, PAGE, patched)
    add(276, "ADR_PREL_PG_HI21_NC", symbol, page, (ANY, *PAGE[1:]))
    add(ADD_ABS_LO12_NC, "ADD_ABS_LO12_NC", symbol, zero, _low_12(0), offset)
    for scale, number in enumerate([278, 284, 285, LDST64_ABS_LO12_NC, 299]):
        add(number, f"LDST{8 << scale}_ABS_LO12_NC", symbol, zero, _low_12(scale), offset)
    add(279, "TSTBR14", callee, place, _words(14, 5), patched)
    add(280, "CONDBR19", callee, place, _words(19, 5), patched)
    add(JUMP26, "JUMP26", callee, place, _words(26, 0), patched | kinds.BRANCH)
    add(283, "CALL26", callee, place, _words(26, 0), patched | kinds.BRANCH)
    add(309, "GOT_LD_PREL19", slot, place, _words(19, 5))
    add(310, "LD64_GOTOFF_LO15", slot, got, LOW_15)
    add(311, "ADR_GOT_PAGE", slot, page, PAGE)
    add(312, "LD64_GOT_LO12_NC", slot, zero, _low_12(3))
    add(313, "LD64_GOTPAGE_LO15", slot, kinds.FROM_GOT_PAGE, LOW_15)


def _add_thread_local(rows: _Rows) -> None:
    add, slot, descriptor = rows.add, kinds.TP_SLOT, kinds.TLS_DESCRIPTOR
    zero, place, page, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_PAGE, kinds.FROM_GOT
    for first, model, pair in ((512, "TLSGD", kinds.TLS_PAIR), (517, "TLSLD", kinds.TLS_MODULE)):
        add(first, f"{model}_ADR_PREL21", pair, place, NEAR)
        add(first + 1, f"{model}_ADR_PAGE21", pair, page, PAGE)
        add(first + 2, f"{model}_ADD_LO12_NC", pair, zero, _low_12(0))
        rows.add_moves(first + 3, f"{model}_MOVW_", pair, got, "G1 G0_NC")
    add(522, "TLSLD_LD_PREL19", kinds.TLS_MODULE, place, _words(19, 5))
    rows.add_offsets(523, 572, "TLSLD", "DTPREL", kinds.DTP_OFFSET)
    rows.add_moves(539, "TLSIE_MOVW_GOTTPREL_", slot, got, "G1 G0_NC")
    add(TLSIE_PAGE, "TLSIE_ADR_GOTTPREL_PAGE21", slot, page, PAGE)
    add(TLSIE_LOAD, "TLSIE_LD64_GOTTPREL_LO12_NC", slot, zero, _low_12(3))
    add(543, "TLSIE_LD_GOTTPREL_PREL19", slot, place, _words(19, 5))
    rows.add_offsets(544, 570, "TLSLE", "TPREL", kinds.TP_OFFSET)
    add(560, "TLSDESC_LD_PREL19", descriptor, place, _words(19, 5))
    add(TLSDESC_ADR_PREL21, "TLSDESC_ADR_PREL21", descriptor, place, NEAR)
    add(562, "TLSDESC_ADR_PAGE21", descriptor, page, PAGE)
    add(563, "TLSDESC_LD64_LO12", descriptor, zero, _low_12(3))
    add(TLSDESC_ADD_LO12, "TLSDESC_ADD_LO12", descriptor, zero, _low_12(0))
    rows.add_moves(565, "TLSDESC_OFF_", descriptor, got, "G1 G0_NC")
    for number, name in ((567, "LDR"), (TLSDESC_ADD, "ADD"), (TLSDESC_CALL, "CALL")):
        add(number, f"TLSDESC_{name}", descriptor, zero, (ANY, ((0, 0, 0),), 1))


def _add_own(rows: _Rows) -> None:
    zero, page, patched = kinds.FROM_ZERO, kinds.FROM_PAGE, kinds.PATCHED
    for number, name, subject, origin, field in [
        (SLOT_PAGE, "ADR_PREL_PG_HI21", kinds.PLT_SLOT, page, PAGE),
        (SLOT_LOAD, "LDST64_ABS_LO12_NC", kinds.PLT_SLOT, zero, _low_12(3)),
        (SLOT_ADD, "ADD_ABS_LO12_NC", kinds.PLT_SLOT, zero, _low_12(0)),
        (CALLEE_PAGE, "ADR_PREL_PG_HI21", kinds.CALLEE, page, PAGE),
        (CALLEE_ADD, "ADD_ABS_LO12_NC", kinds.CALLEE, zero, _low_12(0)),
        (TO_MOVZ, "TLSLE_MOVW_TPREL_G1", kinds.TP_OFFSET, zero, _group(1, unsigned(32))),
        (TO_MOVK, "TLSLE_MOVW_TPREL_G0_NC", kinds.TP_OFFSET, zero, _group(0)),
        (TO_ADD, "TLSLE_ADD_TPREL_LO12", kinds.TP_OFFSET, zero, _low_12(0, unsigned(12))),
        (TO_ADRP, "TLSIE_ADR_GOTTPREL_PAGE21", kinds.TP_SLOT, page, PAGE),
        (TO_LDR, "TLSIE_LD64_GOTTPREL_LO12_NC", kinds.TP_SLOT, zero, _low_12(3)),
    ]:
        rows.add(number, name, subject, origin, field, patched if number > TO_NOP else 0)
    rows.table.add(TO_NOP, "NONE", kinds.NOTHING, zero, 4, flags=patched)


@cython.final
@cython.cclass
class AArch64Relocator(Relocator):
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def takes_own_address(self, section: SectionRef) -> cython.bint:
        for offset in range(0, section.size & ~3, 4):
            word = read32(section.data + offset)
            distance = sign_extend(word >> 3 & 0x1F_FFFC | word >> 29 & 3, 21)
            if word & ADR_MASK == ADR and distance + offset == 0:
                return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_type(self, site: SiteRef) -> cython.int:
        kind = site.howto.type
        imported: cython.bint = site.symbol.flags & kinds.PREEMPTIBLE
        if site.howto.subject == kinds.TLS_DESCRIPTOR and not self.shared:
            if kind == TLSDESC_CALL:
                retype(self, site, TO_LDR if imported else TO_MOVK)
            elif kind in (TLSDESC_ADR_PREL21, TLSDESC_ADD_LO12, TLSDESC_ADD):
                retype(self, site, TO_ADRP if imported else TO_MOVZ)
            else:
                retype(self, site, TO_NOP)
        elif kind in (TLSIE_PAGE, TLSIE_LOAD) and self.relax and not (self.shared or imported):
            code = read32(site.section.data + site.offset)
            if kind == TLSIE_LOAD and code & REGISTER != code >> 5 & REGISTER:
                retype(self, site, TO_ADD)  # MOVK cannot take the high half from another register.
            else:
                retype(self, site, TO_MOVZ if kind == TLSIE_PAGE else TO_MOVK)
        # A slot holds its symbol's own address or offset, so an addend could only miss the slot.
        if site.addend and site.howto.subject not in (kinds.TP_OFFSET, kinds.NOTHING):
            self.report(site, kinds.UNEXPECTED_CODE)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        howto, place = site.howto, contents + site.offset
        if TO_NOP <= howto.type <= TO_LDR:
            from_slot: cython.bint = site.relocation.type in (TLSIE_PAGE, TLSIE_LOAD)
            kept: u32 = BOTH_REGISTERS if howto.type == TO_ADD else REGISTER
            write32(place, _relaxed(howto.type) | (read32(place) & kept if from_slot else 0))
            return howto.type == TO_NOP
        if howto.slices[0].width == 16:
            _choose_move(site, place)
        elif not site.symbol.section and not site.symbol.flags & kinds.NEEDS_PLT:
            # A missing weak function is skipped. Missing data is at 0 if that is in reach.
            if howto.subject == kinds.CALLEE:
                site.value = 4
            elif not in_range(howto, site.value):
                site.value = 0
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _relaxed(kind: Index) -> u32:
    if kind in (TO_MOVZ, TO_MOVK):
        return MOVZ_HIGH if kind == TO_MOVZ else MOVK
    if kind in (TO_ADRP, TO_LDR):
        return ADRP if kind == TO_ADRP else LDR
    return ADD if kind == TO_ADD else NOP


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _choose_move(site: SiteRef, place: Bytes) -> cython.void:
    """A negative value is made by MOVN, from its inverse."""
    code = read32(place)
    if not code & KEEPS and in_range(site.howto, site.value):
        write32(place, code & ~ZEROES if site.value < 0 else code | ZEROES)
        site.value = ~site.value if site.value < 0 else site.value


def _stub(*steps: tuple[int, int, str, int] | int, data_at: int = 0) -> Stub:
    """Assemble instructions, some of which come with a relocation."""
    code = b""
    relocations = []
    for step in steps:
        if not isinstance(step, int):
            relocations.append((len(code), step[1], step[2], step[3]))
        code += (step if isinstance(step, int) else step[0]).to_bytes(4, "little")
    labels = [(0, b"$x"), (data_at, b"$d")] if data_at else [(0, b"$x")]
    return Stub(code.hex(), *relocations, labels=labels)


BTI_C, AUTIA1716 = LANDING_PADS[0], 0xD503_219F
ADRP_X16, LDR_X17, ADD_X16 = 0x9000_0010, 0xF940_0211, 0x9100_0210
BR_X16, BR_X17 = 0xD61F_0200, 0xD61F_0220

PAGE_THUNK = _stub((ADRP_X16, CALLEE_PAGE, "symbol", 0), (ADD_X16, CALLEE_ADD, "symbol", 0), BR_X16)
# The distance is read in halves, so that it needs no more alignment than an instruction.
FAR_THUNK = _stub(
    0x1000_00D1,  # adr x17, distance
    0xB940_0630,  # ldr w16, [x17, #4]
    0x8B10_8230,  # add x16, x17, x16, lsl #32
    0xB940_0231,  # ldr w17, [x17]
    0x8B11_0210,  # add x16, x16, x17
    BR_X16,
    (0, CALLEE_DISTANCE, "symbol", 0),
    0,
    data_at=24,
)
LANDING_PAD = _stub(BTI_C, (0x1400_0000, JUMP26, "symbol", 0))


@cython.final
@cython.cclass
class Veneers(StubChooser):
    guarded: cython.bint

    def __init__(self, *, guarded: bool) -> None:
        self.guarded = guarded

    @cython.cfunc
    def thunk(self, site: SiteRef) -> Stub | None:
        return PAGE_THUNK if -SAFE_PAGE_REACH < site.value < SAFE_PAGE_REACH else FAR_THUNK

    @cython.cfunc
    def landing_pad(self, instruction: u32) -> Stub | None:
        """Compilers leave BTI out of a function that is only ever called directly."""
        return LANDING_PAD if self.guarded and instruction not in LANDING_PADS else None


class AArch64(Target):
    cpu = AArch64Cpu()
    relocator_class = AArch64Relocator
    relocations = _table()

    page_size = 0x10000
    library_paths = (
        *system_folders(b"lib/aarch64-linux-gnu", b"lib"),
        b"=/usr/aarch64-linux-gnu/lib",
    )
    interpreter = b"/lib/ld-linux-aarch64.so.1"
    load_types = {
        kinds.DYN_SYMBOL: cpu.pointer_type,
        kinds.DYN_COPY: 1024,
        kinds.DYN_GOT: 1025,
        kinds.DYN_JUMP_SLOT: 1026,
        kinds.DYN_RELATIVE: cpu.relative_type,
        kinds.DYN_MODULE: 1028,
        kinds.DYN_DTP_OFFSET: 1029,
        kinds.DYN_TP_OFFSET: 1030,
        kinds.DYN_DESCRIPTOR: 1031,
        kinds.DYN_INDIRECT: 1032,
    }
    got_header = 1
    thread_block = 16
    reach = 1 << 31  # Of unwind tables. Code reaches twice as far.
    has_thunks = True
    attributes_section = (b".ARM.attributes", SHT_AARCH64_ATTRIBUTES)
    # adrp x16, table; add x16, x16, :lo12:table; ldp x0, x1, [x16]; ldr x16, [x16, #16]; br x16
    registration = Stub(
        "10000090 10020091 000640a9 100a40f9 00021fd6",
        (0, ADR_PREL_PG_HI21, "symbol", 0),
        (4, ADD_ABS_LO12_NC, "symbol", 0),
        labels=[(0, b"$x")],
    )
    at_exit = _stub(
        0xD280_0001,  # mov x1, #0
        (0x9000_0002, ADR_PREL_PG_HI21, "handle", 0),  # adrp x2, handle
        (0x9100_0042, ADD_ABS_LO12_NC, "handle", 0),  # add x2, x2, :lo12:handle
        0x5800_0070,  # ldr x16, symbol
        BR_X16,
        NOP,
        (0, cpu.pointer_type, "symbol", 0),
        0,
        data_at=24,
    )

    guarded = False  # Whether every indirect jump must land on BTI.
    signed_slots = False

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        forced = "force-bti" in self.options.keywords
        self.signed_slots = "pac-plt" in self.options.keywords
        report = self.options.bti_report or ("warning" if forced else "none")
        features = merge_features(objects) if objects else 0
        if report != "none" and not features & BTI:
            message = "its code is not marked as ready for branch target identification"
            notes = ["recompile with -mbranch-protection=standard"]
            self.diagnostics += [
                Diagnostic("no-bti", message, place=str(file), notes=notes, severity=report)
                for file in objects
                if not file.features.get(FEATURES, 0) & BTI
            ]
        properties[FEATURES] = features | (BTI if forced else 0)
        self.guarded = bool(properties[FEATURES] & BTI)
        self._choose_plt()

    def _choose_plt(self) -> None:
        """An entry leaves its slot's address in x16, which tells the resolver what to bind."""
        landing, check = [BTI_C] * self.guarded, [AUTIA1716] * self.signed_slots
        self.plt_header = _stub(
            *landing,
            0xA9BF_7BF0,  # stp x16, x30, [sp, #-16]!
            (ADRP_X16, ADR_PREL_PG_HI21, "slots", 16),
            (LDR_X17, LDST64_ABS_LO12_NC, "slots", 16),
            (ADD_X16, ADD_ABS_LO12_NC, "slots", 16),
            BR_X17,
            *[NOP] * (3 - len(landing)),
        )
        self.plt_entry = _stub(
            *landing,
            (ADRP_X16, SLOT_PAGE, "symbol", 0),
            (LDR_X17, SLOT_LOAD, "symbol", 0),
            (ADD_X16, SLOT_ADD, "symbol", 0),
            *check,
            BR_X17,
            *[NOP] * (self.guarded != self.signed_slots),
        )

    def stub_chooser(self) -> StubChooser:
        return Veneers(guarded=self.guarded)

    def adjust(self, outputs: list[OutputSection]) -> bool:
        return fix_errata(self, outputs)

    def dynamic_tags(self) -> list[tuple[int, int]]:
        wanted = {
            DT_BTI_PLT: self.guarded,
            DT_PAC_PLT: self.signed_slots,
            # The lazy resolver would clobber such a function's arguments.
            DT_VARIANT_PCS: self.relocator.plt_has_mark(self.cpu.symbol_marks),
        }
        return [(tag, 0) for tag, is_wanted in wanted.items() if is_wanted]
