"""x86-64 (the System V psABI, chapter 4.4 and appendix B, and Drepper's "ELF Handling for TLS").

Code reaches data with signed 32-bit offsets from the end of an instruction. A compiler cannot know
where a symbol will be defined, so it emits the most general sequence, and the linker rewrites it
in place, at the same length, when it knows better:

- a load of an address from the GOT becomes `lea`, and a call through it a direct call;
- in an executable, thread-local data is at a fixed offset from %fs, so the calls of
  `__tls_get_addr` and of descriptors go. The offset is an immediate (local exec) or, for a
  library's variable, a GOT slot (initial exec).
"""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SectionRef
from cython.cimports.fitlink.native.bytes import copy_bytes, fill_bytes, fits, read32
from cython.cimports.fitlink.native.types import Bytes, Index, Text, u8, u32, u64
from cython.cimports.fitlink.targets.relocate import Relocator, SiteRef, Table, retype

from fitlink.diagnostics import Diagnostic, error
from fitlink.model.files import InputFile
from fitlink.targets.base import Stub, Target, either, signed, system_folders, unsigned
from fitlink.targets.cpus import X86_64Cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import Statement

PC32 = cython.declare(Index, 2)
DTPOFF64 = cython.declare(Index, 17)
TPOFF64 = cython.declare(Index, 18)
TLSGD = cython.declare(Index, 19)
TLSLD = cython.declare(Index, 20)
DTPOFF32 = cython.declare(Index, 21)
GOTTPOFF = cython.declare(Index, 22)
TPOFF32 = cython.declare(Index, 23)
PLTOFF64 = cython.declare(Index, 31)
GOTPC32_TLSDESC = cython.declare(Index, 34)
TLSDESC_CALL = cython.declare(Index, 35)
# APX's instructions have a prefix of 2 bytes (REX2) or more, and these types say how long it is.
CODE_4_GOTPCRELX = cython.declare(Index, 43)
CODE_4_GOTTPOFF = cython.declare(Index, 44)
CODE_4_GOTPC32_TLSDESC = cython.declare(Index, 45)
# The linker's own types, for its stubs and for what it relaxes.
PLT_SLOT = cython.declare(Index, 64)
PLT_NUMBER = cython.declare(Index, 65)
DIRECT = cython.declare(Index, 66)
GD_TO_IE = cython.declare(Index, 67)
GD_TO_LE = cython.declare(Index, 68)
LD_TO_LE = cython.declare(Index, 69)
LOAD_TO_LE = cython.declare(Index, 70)
DESCRIPTOR_TO_IE = cython.declare(Index, 71)
DROPPED_CALL = cython.declare(Index, 72)

MOV = cython.declare(u8, 0x8B)
LEA = cython.declare(u8, 0x8D)
ADD = cython.declare(u8, 0x03)
INDIRECT = cython.declare(u8, 0xFF)
NOP = cython.declare(u8, 0x90)
REX2 = cython.declare(u8, 0xD5)

FEATURES = 0xC0000002  # GNU_PROPERTY_X86_FEATURE_1_AND
FEATURE_BITS = {"ibt": 1, "shstk": 2}
LEVELS_NEEDED = 0xC0008002  # GNU_PROPERTY_X86_ISA_1_NEEDED
LEVEL_BITS = {"x86-64-baseline": 1, "x86-64-v2": 2, "x86-64-v3": 4, "x86-64-v4": 8}
# call 2f; 1: pause; lfence; jmp 1b; 2: ... A return from this call is predicted to go to the loop.
SPECULATION_TRAP = "e8 07000000 f390 0faee8 ebf9"


def _table() -> Table:
    table = Table("R_X86_64_", PLT_SLOT, DROPPED_CALL + 1)
    add = table.add
    zero, place, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_GOT
    near, relaxable, patched = signed(32), kinds.RELAXABLE, kinds.PATCHED
    add(0, "NONE", kinds.NOTHING)
    add(1, "64", kinds.SYMBOL, zero, 8)
    add(PC32, "PC32", kinds.SYMBOL, place, 4, near)
    add(3, "GOT32", kinds.GOT_SLOT, got, 4, near)
    add(4, "PLT32", kinds.CALLEE, place, 4, near)
    add(9, "GOTPCREL", kinds.GOT_SLOT, place, 4, near)
    add(10, "32", kinds.SYMBOL, zero, 4, unsigned(32))
    add(11, "32S", kinds.SYMBOL, zero, 4, near)
    add(12, "16", kinds.SYMBOL, zero, 2, either(16))
    add(13, "PC16", kinds.SYMBOL, place, 2, either(16))
    add(14, "8", kinds.SYMBOL, zero, 1, either(8))
    add(15, "PC8", kinds.SYMBOL, place, 1, signed(8))
    add(DTPOFF64, "DTPOFF64", kinds.DTP_OFFSET, zero, 8, flags=relaxable)
    add(TPOFF64, "TPOFF64", kinds.TP_OFFSET, zero, 8)
    add(TLSGD, "TLSGD", kinds.TLS_PAIR, place, 4, near, flags=relaxable)
    add(TLSLD, "TLSLD", kinds.TLS_MODULE, place, 4, near, flags=relaxable)
    add(DTPOFF32, "DTPOFF32", kinds.DTP_OFFSET, zero, 4, near, flags=relaxable)
    add(GOTTPOFF, "GOTTPOFF", kinds.TP_SLOT, place, 4, near, flags=relaxable)
    add(TPOFF32, "TPOFF32", kinds.TP_OFFSET, zero, 4, near)
    add(24, "PC64", kinds.SYMBOL, place, 8)
    add(25, "GOTOFF64", kinds.SYMBOL, got, 8)
    add(26, "GOTPC32", kinds.GOT_BASE, place, 4, near)
    add(27, "GOT64", kinds.GOT_SLOT, got, 8)
    add(28, "GOTPCREL64", kinds.GOT_SLOT, place, 8)
    add(29, "GOTPC64", kinds.GOT_BASE, place, 8)
    add(30, "GOTPLT64", kinds.GOT_SLOT, got, 8)
    add(PLTOFF64, "PLTOFF64", kinds.CALLEE, got, 8)
    add(32, "SIZE32", kinds.SYMBOL_SIZE, zero, 4, either(32))
    add(33, "SIZE64", kinds.SYMBOL_SIZE, zero, 8)
    add(GOTPC32_TLSDESC, "GOTPC32_TLSDESC", kinds.TLS_DESCRIPTOR, place, 4, near, flags=relaxable)
    add(TLSDESC_CALL, "TLSDESC_CALL", kinds.NOTHING, zero, 2, flags=relaxable)
    add(41, "GOTPCRELX", kinds.GOT_SLOT, place, 4, near, flags=relaxable)
    add(42, "REX_GOTPCRELX", kinds.GOT_SLOT, place, 4, near, flags=relaxable)
    for number, name, subject in (
        (CODE_4_GOTPCRELX, "CODE_4_GOTPCRELX", kinds.GOT_SLOT),
        (CODE_4_GOTTPOFF, "CODE_4_GOTTPOFF", kinds.TP_SLOT),
        (CODE_4_GOTPC32_TLSDESC, "CODE_4_GOTPC32_TLSDESC", kinds.TLS_DESCRIPTOR),
    ):
        add(number, name, subject, place, 4, near, flags=relaxable)
    # Types 48 and 51 would be for a descriptor, but `lea` has no form with these longer prefixes.
    add(46, "CODE_5_GOTPCRELX", kinds.GOT_SLOT, place, 4, near)
    add(47, "CODE_5_GOTTPOFF", kinds.TP_SLOT, place, 4, near)
    add(49, "CODE_6_GOTPCRELX", kinds.GOT_SLOT, place, 4, near)
    add(50, "CODE_6_GOTTPOFF", kinds.TP_SLOT, place, 4, near)

    add(PLT_SLOT, "PC32", kinds.PLT_SLOT, place, 4, near)
    add(PLT_NUMBER, "32", kinds.PLT_NUMBER, zero, 4, near)
    add(DIRECT, "PC32", kinds.SYMBOL, place, 4, near, flags=patched)
    add(GD_TO_IE, "GOTTPOFF", kinds.TP_SLOT, place, 4, near, flags=patched)
    add(GD_TO_LE, "TPOFF32", kinds.TP_OFFSET, zero, 4, near, flags=patched)
    add(LD_TO_LE, "NONE", kinds.NOTHING, flags=patched)
    add(LOAD_TO_LE, "TPOFF32", kinds.TP_OFFSET, zero, 4, near, flags=patched)
    add(DESCRIPTOR_TO_IE, "GOTTPOFF", kinds.TP_SLOT, place, 4, near, flags=patched)
    add(DROPPED_CALL, "NONE", kinds.NOTHING, flags=patched)
    return table


@cython.final
@cython.cclass
class X86Relocator(Relocator):
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_call(self, site: SiteRef) -> cython.bint:
        """A call of a local function has the same type as a load, so the opcode must tell."""
        if site.howto.origin != kinds.FROM_PLACE or site.howto.size != 4:
            return False
        if not site.offset or not fits(site.offset, 4, site.section.size):
            return False
        last = site.section.data[site.offset - 1]
        before: u8 = site.section.data[site.offset - 2] if site.offset > 1 else 0
        if site.howto.subject == kinds.GOT_SLOT:
            return before == INDIRECT and last in (0x15, 0x25)
        return last in (0xE8, 0xE9) or (before == 0x0F and last & 0xF0 == 0x80)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def takes_own_address(self, section: SectionRef) -> cython.bint:
        for end in range(6, section.size + 1):
            code = section.data + end - 6
            is_lea: cython.bint = code[0] == LEA and code[1] & 0xC7 == 5
            if is_lea and read32(code + 2) == cython.cast(u32, -end):
                return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_type(self, site: SiteRef) -> cython.int:
        kind = site.howto.type
        if site.howto.subject == kinds.GOT_SLOT:
            if (self.relax or not self.dynamic) and _can_be_direct(site):
                retype(self, site, DIRECT)
            return 0
        if self.shared:
            return 0
        imported: cython.bint = site.symbol.flags & kinds.PREEMPTIBLE
        if kind in (TLSGD, TLSLD):
            return self.drop_tls_call(site, imported)
        is_descriptor: cython.bint = site.howto.subject == kinds.TLS_DESCRIPTOR
        if kind in (DTPOFF32, DTPOFF64):
            retype(self, site, TPOFF32 if kind == DTPOFF32 else TPOFF64)
        elif kind == TLSDESC_CALL:
            retype(self, site, DROPPED_CALL)
        elif is_descriptor and not _is_wide(site, LEA):
            self.report(site, kinds.UNEXPECTED_CODE)
        elif is_descriptor and imported:
            retype(self, site, DESCRIPTOR_TO_IE)
        elif not imported and (is_descriptor or _is_wide(site, MOV) or _is_wide(site, ADD)):
            retype(self, site, LOAD_TO_LE)
            site.addend += 4
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def drop_tls_call(self, site: SiteRef, imported: cython.bint) -> cython.int:
        """The next relocation is that of the call, and says where the sequence ends."""
        general: cython.bint = site.howto.type == TLSGD
        if not site.following or not _is_wide(site, LEA) or not _is_tls_sequence(site, general):
            return self.report(site, kinds.UNEXPECTED_CODE)
        site.consumed = 1
        if not general:
            retype(self, site, LD_TO_LE)
            return 0
        retype(self, site, GD_TO_IE if imported else GD_TO_LE)
        site.addend += 0 if imported else 4
        site.offset = _sequence_start(site) + 12
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        kind = site.howto.type
        field = contents + site.offset
        if kind == DIRECT:
            _make_direct(field - 2)
        elif kind == LOAD_TO_LE:
            _make_immediate(field - 3, _has_rex2(site))
        elif kind == DESCRIPTOR_TO_IE:
            contents[site.offset - 2] = MOV
        elif kind == DROPPED_CALL:
            copy_bytes(field, b"\x66\x90", 2)  # xchg %ax, %ax
        else:
            start = contents + _sequence_start(site)
            fill_bytes(start, NOP, contents + _sequence_end(site) - start)
            copy_bytes(start, b"\x64\x48\x8b\x04\x25\0\0\0\0", 9)  # mov %fs:0, %rax
            if kind == LD_TO_LE:
                copy_bytes(start + 9, b"\x0f\x1f\x00", 3)  # nopl (%rax)
            else:  # lea offset(%rax), %rax or add slot(%rip), %rax
                code: Text = b"\x48\x8d\x80"
                if kind == GD_TO_IE:
                    code = b"\x48\x03\x05"
                copy_bytes(start + 9, code, 3)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _can_be_direct(site: SiteRef) -> cython.bint:
    symbol = site.symbol
    if symbol.flags & (kinds.PREEMPTIBLE | kinds.OUT_OF_REACH) or symbol.section <= kinds.ABSOLUTE:
        return False
    if site.addend != -4 or site.offset < 2:
        return False
    code = site.section.data + site.offset - 2
    is_branch: cython.bint = code[0] == INDIRECT and code[1] in (0x15, 0x25)
    return code[0] == MOV or (is_branch and not _has_rex2(site))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _make_direct(code: Bytes) -> cython.void:
    if code[0] == MOV:
        code[0] = LEA
    elif code[1] == 0x15:
        code[0], code[1] = 0x67, 0xE8  # addr32 call
    else:
        code[0], code[1] = NOP, 0xE9  # nop; jmp


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _has_rex2(site: SiteRef) -> cython.bint:
    return CODE_4_GOTPCRELX <= site.relocation.type <= CODE_4_GOTPC32_TLSDESC


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_wide(site: SiteRef, opcode: u8) -> cython.bint:
    """Whether the instruction is `opcode offset(%rip), %reg64`."""
    code = site.section.data + site.offset - 3
    if _has_rex2(site):  # Its second byte has the opcode map at the top, and W where REX does.
        has_prefix: cython.bint = site.offset >= 4 and code[-1] == REX2 and code[0] & 0x88 == 8
    else:
        has_prefix = site.offset >= 3 and code[0] & 0xFB == 0x48
    return has_prefix and code[1] == opcode and code[2] & 0xC7 == 5


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _make_immediate(code: Bytes, has_rex2: cython.bint) -> cython.void:
    """Turn `op offset(%rip), %reg` into `mov $value, %reg` or `add $value, %reg`."""
    # The register's high bits move from the prefix's R to its B.
    code[0] = 0x08 | code[0] >> 2 & 0x11 if has_rex2 else 0x48 | code[0] >> 2 & 1
    code[1] = 0x81 if code[1] == ADD else 0xC7
    code[2] = 0xC0 | code[2] >> 3 & 7


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sequence_start(site: SiteRef) -> u64:
    """Outside the large code model, the general sequence begins with a prefix as padding."""
    padded: cython.bint = site.relocation.type == TLSGD and site.relocation[1].type != PLTOFF64
    return site.relocation.offset - 3 - padded


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sequence_end(site: SiteRef) -> u64:
    """The large code model calls with movabs, add and call; the others with one instruction."""
    return site.relocation[1].offset + (13 if site.relocation[1].type == PLTOFF64 else 4)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_tls_sequence(site: SiteRef, general: cython.bint) -> cython.bint:
    start = _sequence_start(site)
    size = _sequence_end(site) - start
    if site.relocation[1].type == PLTOFF64:
        expected: cython.bint = size == 22
    else:
        expected = size == 16 if general else size in (12, 13)
    return expected and fits(start, size, site.section.size)


class X86(Target):
    """What i386 has too: the conventions of the layout, and the marks of Intel's CET."""

    separate_code = True
    stack_needs_note = True
    code_fill = NOP
    got_base_is_slots = True
    allows_ifunc_noplt = True

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        if self.options.no_interpreter and not self.options.shared:
            # A static PIE loads main's address from the GOT before it has relocated itself.
            self.relocator.relax = True
        if self.options.cet_report != "none":
            for file in objects:
                self._report_protection(file)
        for number, bits in ((FEATURES, FEATURE_BITS), (LEVELS_NEEDED, LEVEL_BITS)):
            for keyword in self.options.keywords.intersection(bits):
                properties[number] = properties.get(number, 0) | bits[keyword]
        if "retpolineplt" in self.options.keywords and not self.options.relocatable:
            if clashes := sorted(self.options.keywords & {"ibtplt", *FEATURE_BITS}):
                raise error("bad-option", f"-z retpolineplt cannot go with -z {clashes[0]}")
            properties[FEATURES] = properties.get(FEATURES, 0) & ~sum(FEATURE_BITS.values())
            self.plt_header, self.plt_entry = self.retpoline_plt()
            self.plt_cie, self.lazy_offset = None, 26
        elif "ibtplt" in self.options.keywords or properties.get(FEATURES, 0) & FEATURE_BITS["ibt"]:
            self.track_branches()

    def enlarge_stack_check(self, prologue: bytes) -> bytes | None:
        from fitlink.targets.x86_64.split_stacks import enlarge_stack_check

        return enlarge_stack_check(prologue, self.word_size)

    def _report_protection(self, file: InputFile) -> None:
        marks = file.features.get(FEATURES, 0)
        if missing := [name.upper() for name, mark in FEATURE_BITS.items() if not marks & mark]:
            message = f"its code is not marked as ready for {' or '.join(missing)}"
            notes, severity = ["recompile with -fcf-protection"], self.options.cet_report
            self.diagnostics.append(
                Diagnostic("no-cet", message, place=str(file), notes=notes, severity=severity)
            )

    def track_branches(self) -> None:
        """Choose a PLT in which every indirect jump lands on an endbr instruction."""
        raise NotImplementedError

    def retpoline_plt(self) -> tuple[Stub, Stub]:
        """A header and an entry that jump by returning. The entry's lazy part is at offset 26."""
        raise NotImplementedError


class X86_64(X86):
    cpu = X86_64Cpu()
    relocator_class = X86Relocator
    relocations = _table()

    reach = 1 << 31
    library_paths = system_folders(b"lib/x86_64-linux-gnu", b"lib64", b"lib")
    interpreter = b"/lib64/ld-linux-x86-64.so.2"
    load_types = {
        kinds.DYN_SYMBOL: cpu.pointer_type,
        kinds.DYN_COPY: 5,
        kinds.DYN_GOT: 6,
        kinds.DYN_JUMP_SLOT: 7,
        kinds.DYN_RELATIVE: cpu.relative_type,
        kinds.DYN_MODULE: 16,
        kinds.DYN_DTP_OFFSET: 17,
        kinds.DYN_TP_OFFSET: 18,
        kinds.DYN_DESCRIPTOR: 36,
        kinds.DYN_INDIRECT: 37,
    }

    # Version 1, "zR" and 4-byte distances. The frame is %rsp + 8, with the return address below.
    plt_cie = Stub("01 7a5200 01 78 10 01 1b 0c0708 9001", (0, PC32, "symbol", 0))
    # push slots+8(%rip); jmp *slots+16(%rip); nopl 0(%rax)
    plt_header = Stub(
        "ff35 00000000 ff25 00000000 0f1f4000",
        (2, PC32, "slots", 4),
        (8, PC32, "slots", 12),
        unwind="0e10 46 0e18 4a",  # %rsp + 16; after 6 bytes, %rsp + 24; 10 more bytes.
    )
    # jmp *slot(%rip); push $number; jmp header
    plt_entry = Stub(
        "ff25 00000000 68 00000000 e9 00000000",
        (2, PLT_SLOT, "symbol", -4),
        (7, PLT_NUMBER, "symbol", 0),
        (12, PC32, "header", -4),
        unwind="0f0b 7708 8000 3f1a 3b2a 3324 22",  # %rsp + 8 + ((%rip & 15) >= 11) * 8
    )
    lazy_offset: int | None = 6
    # lea table(%rip), %rax; mov (%rax), %rdi; mov 8(%rax), %rsi; jmp *16(%rax)
    registration = Stub("488d05 00000000 488b38 488b7008 ff6010", (3, PC32, "symbol", -4))
    # xor %esi, %esi; lea handle(%rip), %rdx; movabs $symbol, %rax; jmp *%rax
    at_exit = Stub(
        "31f6 488d15 00000000 48b8 0000000000000000 ffe0",
        (5, PC32, "handle", -4),
        (11, cpu.pointer_type, "symbol", 0),
    )

    def track_branches(self) -> None:
        """Every indirect jump must land on endbr64, so an unbound slot points at the header.

        Tracers take the header to be as long as an entry, so its second half follows the entries.
        """
        self.plt_tail = self.plt_header
        # endbr64; push %r11; jmp tail; int3 ...
        self.plt_header = Stub(
            "f30f1efa 4153 e9 00000000 cccccccccc",
            (7, PC32, "tail", -4),
            unwind="46 0e10 4a 0e08",  # After 6 bytes, %rsp + 16; after 10 more, %rsp + 8.
        )
        # endbr64; mov $number, %r11d; jmp *slot(%rip)
        self.plt_entry = Stub(
            "f30f1efa 41bb 00000000 ff25 00000000",
            (6, PLT_NUMBER, "symbol", 0),
            (12, PLT_SLOT, "symbol", -4),
        )
        self.lazy_offset = None

    def retpoline_plt(self) -> tuple[Stub, Stub]:
        # mov slot(%rip), %r11; the trap; mov %r11, (%rsp); ret
        jump = f"4c8b1d 00000000 {SPECULATION_TRAP} 4c891c24 c3 cccc"
        # push slots+8(%rip); the jump through slots+16
        slots = (2, PC32, "slots", 4), (9, PC32, "slots", 12)
        header = Stub(f"ff35 00000000 {jump}" + "cc" * 16, *slots)
        # the jump; push $number; jmp header
        return header, Stub(
            f"{jump} 68 00000000 e9 00000000" + "cc" * 12,
            (3, PLT_SLOT, "symbol", -4),
            (27, PLT_NUMBER, "symbol", 0),
            (32, PC32, "header", -4),
        )

    def layout_extras(self) -> dict[str, list[Statement]]:
        """The medium code model's large data lies past all that 32-bit offsets must reach."""
        from fitlink.script.default import NEXT_PAGE, family, take

        zeros = family(b".lbss", b"lb", take(b"LARGE_COMMON"))
        constants, data = family(b".lrodata", b"lr"), family(b".ldata", b"l")
        constants.start = ("SEGMENT_START", b"ldata-segment", NEXT_PAGE)
        data.start = NEXT_PAGE
        return {"after the end": [zeros, constants, data]}
