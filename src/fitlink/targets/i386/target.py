"""i386 (the System V psABI, its appendix A, Drepper's "ELF Handling for TLS" and Oliva's "TLS
Descriptors for IA32").

No instruction reaches data relative to itself, so position-independent code keeps the GOT's
address in a register and counts from that. Its PLT entries need that register to be %ebx, which
only a direct call from the same module ensures. So an entry is never a function's address there:
an IFUNC's is read from the GOT, and the dynamic linker patches a call that does not say @PLT.

As on x86-64, the linker rewrites code in place when it knows where a symbol is:

- a load of an address from the GOT becomes `lea`, and a call through it a direct call;
- in an executable, thread-local data is at a fixed offset from %gs. The offset is an immediate
  (local exec) or, for a library's variable, a GOT slot (initial exec).
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.native.bytes import copy_bytes, fits, read16, starts_with
from cython.cimports.fitlink.native.types import Bytes, Index, u8, u16, u64
from cython.cimports.fitlink.targets.ifuncs import is_left_to_loader
from cython.cimports.fitlink.targets.relocate import Relocator, SiteRef, Table, in_range, retype

from fitlink.model.options import Options
from fitlink.targets.base import Stub, signed, system_folders
from fitlink.targets.cpus import I386Cpu
from fitlink.targets.x86_64.target import SPECULATION_TRAP, X86

ABS32 = cython.declare(Index, 1)
PC32 = cython.declare(Index, 2)
GOT32 = cython.declare(Index, 3)
PLT32 = cython.declare(Index, 4)
GOTOFF = cython.declare(Index, 9)
TLS_IE = cython.declare(Index, 15)
TLS_GOTIE = cython.declare(Index, 16)
TLS_LE = cython.declare(Index, 17)
TLS_GD = cython.declare(Index, 18)
TLS_LDM = cython.declare(Index, 19)
PC16 = cython.declare(Index, 21)
TLS_LDO_32 = cython.declare(Index, 32)
TLS_IE_32 = cython.declare(Index, 33)
TLS_LE_32 = cython.declare(Index, 34)
TLS_GOTDESC = cython.declare(Index, 39)
TLS_DESC_CALL = cython.declare(Index, 40)
GOT32X = cython.declare(Index, 43)
# The linker's own types, for its stubs and for what it relaxes.
PLT_SLOT = cython.declare(Index, 48)
PLT_SLOT_OFFSET = cython.declare(Index, 49)
PLT_ROW = cython.declare(Index, 50)
AT_LOAD = cython.declare(Index, 51)
GOT_ADDRESS = cython.declare(Index, 52)
LEA_TO_LOAD = cython.declare(Index, 53)
LOAD_TO_LEA = cython.declare(Index, 54)
LOAD_TO_ADDRESS = cython.declare(Index, 55)
DIRECT_BRANCH = cython.declare(Index, 56)
GD_TO_IE = cython.declare(Index, 57)
GD_TO_LE = cython.declare(Index, 58)
LD_TO_LE = cython.declare(Index, 59)
LOAD_TO_LE = cython.declare(Index, 60)
SUB_TO_ADD = cython.declare(Index, 61)
DESCRIPTOR_TO_IE = cython.declare(Index, 62)
DROPPED_CALL = cython.declare(Index, 63)

ADD = cython.declare(u8, 0x03)
SUB = cython.declare(u8, 0x2B)
MOV = cython.declare(u8, 0x8B)
LEA = cython.declare(u8, 0x8D)
NOP = cython.declare(u8, 0x90)
MOV_TO_EAX = cython.declare(u8, 0xA1)
CALL = cython.declare(u8, 0xE8)
JMP = cython.declare(u8, 0xE9)
INDIRECT = cython.declare(u8, 0xFF)
ADDR32 = cython.declare(u8, 0x67)
CALL_THROUGH_EAX = cython.declare(u16, 0x10FF)

# The parts of a ModRM byte. After INDIRECT, the register's bits choose the operation.
REGISTER = cython.declare(u8, 0x38)
OPERAND = cython.declare(u8, 0xC7)
AS_CALL = cython.declare(u8, 0x10)
AS_JMP = cython.declare(u8, 0x20)
NO_BASE = cython.declare(u8, 0x05)
WITH_BASE = cython.declare(u8, 0x80)  # Plus the base register.
WITH_INDEX = cython.declare(u8, 0x84)  # A further byte follows.


def _table() -> Table:
    table = Table("R_386_", PLT_SLOT, DROPPED_CALL + 1)
    add = table.add
    zero, place, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_GOT
    relaxable, patched = kinds.RELAXABLE, kinds.PATCHED
    add(0, "NONE", kinds.NOTHING)
    add(ABS32, "32", kinds.SYMBOL, zero, 4, flags=kinds.REDIRECTABLE)
    add(PC32, "PC32", kinds.SYMBOL, place, 4, flags=kinds.REDIRECTABLE)
    add(GOT32, "GOT32", kinds.GOT_SLOT, got, 4, flags=relaxable)
    add(PLT32, "PLT32", kinds.CALLEE, place, 4, flags=kinds.REDIRECTABLE)
    add(GOTOFF, "GOTOFF", kinds.SYMBOL, got, 4, flags=kinds.REDIRECTABLE)
    add(10, "GOTPC", kinds.GOT_BASE, place, 4)
    add(TLS_IE, "TLS_IE", kinds.TP_SLOT, zero, 4, flags=relaxable)
    add(TLS_GOTIE, "TLS_GOTIE", kinds.TP_SLOT, got, 4, flags=relaxable)
    add(TLS_LE, "TLS_LE", kinds.TP_OFFSET, zero, 4)
    add(TLS_GD, "TLS_GD", kinds.TLS_PAIR, got, 4, flags=relaxable)
    add(TLS_LDM, "TLS_LDM", kinds.TLS_MODULE, got, 4, flags=relaxable)
    # Real-mode offsets wrap within their segment, which for a BIOS is the last 64 KiB of memory.
    add(20, "16", kinds.SYMBOL, zero, 2, signed(17))
    add(PC16, "PC16", kinds.SYMBOL, place, 2, signed(17), flags=patched)
    add(22, "8", kinds.SYMBOL, zero, 1, signed(9))
    add(23, "PC8", kinds.SYMBOL, place, 1, signed(8))
    add(TLS_LDO_32, "TLS_LDO_32", kinds.DTP_OFFSET, zero, 4, flags=relaxable)
    add(TLS_IE_32, "TLS_IE_32", kinds.TP_SLOT, got, 4, flags=relaxable)
    add(TLS_LE_32, "TLS_LE_32", kinds.TP_OFFSET, zero, 4, flags=patched)
    add(38, "SIZE32", kinds.SYMBOL_SIZE, zero, 4)
    add(TLS_GOTDESC, "TLS_GOTDESC", kinds.TLS_DESCRIPTOR, got, 4, flags=relaxable)
    add(TLS_DESC_CALL, "TLS_DESC_CALL", kinds.NOTHING, flags=relaxable)
    add(GOT32X, "GOT32X", kinds.GOT_SLOT, got, 4, flags=relaxable)

    add(PLT_SLOT, "32", kinds.PLT_SLOT, zero, 4)
    add(PLT_SLOT_OFFSET, "GOTOFF", kinds.PLT_SLOT, got, 4)
    add(PLT_ROW, "32", kinds.PLT_NUMBER, zero, 4, slices=((0, 29, 3),))  # Its offset in .rel.plt.
    add(AT_LOAD, "PC32", kinds.AT_LOAD, zero, 4)
    add(GOT_ADDRESS, "GOT32", kinds.GOT_SLOT, zero, 4)
    add(LEA_TO_LOAD, "GOT32", kinds.GOT_SLOT, got, 4, flags=patched)
    add(LOAD_TO_LEA, "GOTOFF", kinds.SYMBOL, got, 4, flags=patched)
    add(LOAD_TO_ADDRESS, "32", kinds.SYMBOL, zero, 4, flags=patched)
    add(DIRECT_BRANCH, "PC32", kinds.SYMBOL, place, 4, flags=patched)
    add(GD_TO_IE, "TLS_GOTIE", kinds.TP_SLOT, got, 4, flags=patched)
    add(GD_TO_LE, "TLS_LE", kinds.TP_OFFSET, zero, 4, flags=patched)
    add(LD_TO_LE, "NONE", kinds.NOTHING, flags=patched)
    add(LOAD_TO_LE, "TLS_LE", kinds.TP_OFFSET, zero, 4, flags=patched)
    add(SUB_TO_ADD, "TLS_GOTIE", kinds.TP_SLOT, got, 4, flags=patched)
    add(DESCRIPTOR_TO_IE, "TLS_GOTIE", kinds.TP_SLOT, got, 4, flags=patched)
    add(DROPPED_CALL, "NONE", kinds.NOTHING, flags=patched)
    return table


@cython.final
@cython.cclass
class I386Relocator(Relocator):
    ifunc_plt: cython.bint

    def __init__(self, graph: Graph, options: Options, word_size: u8, table: Table) -> None:
        super().__init__(graph, options, word_size, table)
        self.ifunc_plt = options.ifunc_plt

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_call(self, site: SiteRef) -> cython.bint:
        kind = site.howto.type
        if kind not in (PC32, PLT32, GOT32X) or not fits(site.offset, 4, site.section.size):
            return False
        opcode, last = _before(site, 2), _before(site, 1)
        if kind == GOT32X:
            return opcode == INDIRECT and last & REGISTER in (AS_CALL, AS_JMP)
        return last in (CALL, JMP) or (opcode == 0x0F and last & 0xF0 == 0x80)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_type(self, site: SiteRef) -> cython.int:
        kind = site.howto.type
        if kind in (GOT32, GOT32X):
            self.relax_load(site)
        elif kind in (ABS32, PC32, PLT32) and is_left_to_loader(site.symbol, self.ifunc_plt):
            retype(self, site, AT_LOAD)
        elif kind in (ABS32, PLT32):
            return 0
        elif kind == PC32:
            self.redirect_distance(site)
        elif kind == GOTOFF:
            self.redirect_address(site)
        elif kind in (TLS_IE, TLS_GOTIE, TLS_IE_32):
            self.relax_initial_exec(site)
        elif self.shared:
            return 0
        elif kind in (TLS_GD, TLS_LDM):
            self.drop_tls_call(site)
        elif kind == TLS_LDO_32:
            retype(self, site, TLS_LE)
        else:
            self.drop_descriptor(site)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_load(self, site: SiteRef) -> cython.int:
        """An instruction with no base register wants the slot's address, and not its offset.

        The ABI allows that only where the address is fixed.
        """
        symbol, opcode, modrm = site.symbol, _before(site, 2), _before(site, 1)
        if not site.section.flags & elf.SHF_EXECINSTR and site.howto.type == GOT32:
            return 0
        has_index: cython.bint = (opcode | WITH_BASE) & OPERAND == WITH_INDEX
        has_no_base: cython.bint = modrm & OPERAND == NO_BASE and opcode != LEA and not has_index
        may_relax: cython.bint = (
            site.howto.type == GOT32X
            and (self.relax or not self.dynamic)
            and symbol.section > kinds.ABSOLUTE
            and symbol.type != elf.STT_GNU_IFUNC
            and not (symbol.flags & kinds.PREEMPTIBLE or site.addend)
            and (has_no_base or _has_base(modrm))
        )
        if may_relax and self.is_call(site):
            retype(self, site, DIRECT_BRANCH)
            site.addend = -4
        elif has_no_base and self.position_independent:
            self.report(site, kinds.NOT_POSITION_INDEPENDENT)
        elif may_relax and opcode == MOV:
            retype(self, site, LOAD_TO_ADDRESS if has_no_base else LOAD_TO_LEA)
        elif has_no_base:
            retype(self, site, GOT_ADDRESS)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def redirect_distance(self, site: SiteRef) -> cython.void:
        """Code that is not position-independent calls an import as it calls anything else."""
        if not site.symbol.flags & kinds.PREEMPTIBLE or site.section.state & kinds.UNWIND:
            return
        if self.position_independent:
            if self.shared or site.symbol.type != elf.STT_OBJECT:
                retype(self, site, AT_LOAD)
        elif site.section.flags & elf.SHF_EXECINSTR and self.is_call(site):
            retype(self, site, PLT32)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def redirect_address(self, site: SiteRef) -> cython.void:
        """An IFUNC, or a missing weak symbol, is at no fixed distance from a GOT that moves."""
        symbol = site.symbol
        is_missing: cython.bint = symbol.state == kinds.UNDEFINED and not (
            self.shared and symbol.flags & kinds.PREEMPTIBLE
        )
        if not (is_missing or symbol.type == elf.STT_GNU_IFUNC):
            return
        if not self.position_independent or site.addend:
            return
        if site.section.flags & elf.SHF_EXECINSTR and _is_based(site, LEA):
            retype(self, site, LEA_TO_LOAD)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_initial_exec(self, site: SiteRef) -> cython.int:
        """TLS_IE_32 expects a slot that holds the offset negated, which we do not make."""
        kind, opcode, last = site.howto.type, _before(site, 2), _before(site, 1)
        is_known: cython.bint = opcode in (MOV, ADD, SUB) and _has_base(last)
        if kind == TLS_IE:
            is_known = last == MOV_TO_EAX or (opcode in (MOV, ADD) and last & OPERAND == NO_BASE)
        if is_known and not (self.shared or site.symbol.flags & kinds.PREEMPTIBLE):
            retype(self, site, LOAD_TO_LE)
        elif kind == TLS_IE_32 and _is_based(site, SUB):
            retype(self, site, SUB_TO_ADD)
        elif kind == TLS_IE_32:
            self.report(site, kinds.UNKNOWN_TYPE)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def drop_tls_call(self, site: SiteRef) -> cython.int:
        size = _sequence_size(site) if site.following and self.calls_tls_get_addr(site) else 0
        if site.howto.type == TLS_LDM and size >= 11:
            retype(self, site, LD_TO_LE)
        elif size < 12:
            return self.report(site, kinds.UNEXPECTED_CODE)
        elif not site.symbol.flags & kinds.PREEMPTIBLE:
            retype(self, site, GD_TO_LE)
        elif _got_register(site):  # Not %eax, which is overwritten first.
            retype(self, site, GD_TO_IE)
        else:
            return self.report(site, kinds.UNEXPECTED_CODE)
        site.consumed = 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def calls_tls_get_addr(self, site: SiteRef) -> cython.int:
        callee = self.graph.symbols + symbol_of(self.graph, site.section, site.relocation + 1)
        return callee.name_size != 0 and starts_with(callee.name, b"___tls_get_addr")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def drop_descriptor(self, site: SiteRef) -> cython.int:
        if site.howto.type == TLS_GOTDESC and _is_based(site, LEA):
            imported: cython.bint = site.symbol.flags & kinds.PREEMPTIBLE
            retype(self, site, DESCRIPTOR_TO_IE if imported else LOAD_TO_LE)
        elif (
            site.howto.type == TLS_DESC_CALL
            and fits(site.offset, 2, site.section.size)
            and read16(site.section.data + site.offset) == CALL_THROUGH_EAX
        ):
            retype(self, site, DROPPED_CALL)
        else:
            self.report(site, kinds.UNEXPECTED_CODE)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        kind = site.howto.type
        code = contents + site.offset - 2
        if site.relocation.type in (TLS_LE_32, TLS_IE_32) and kind != SUB_TO_ADD:
            site.value = 2 * site.addend - site.value  # These negate the offset, not the addend.
        if kind == PC16 and not in_range(site.howto, site.value - site.addend):
            site.value -= site.addend  # A symbol over 64 KiB away is in another segment.
        elif kind in (LEA_TO_LOAD, DESCRIPTOR_TO_IE):
            code[0] = MOV
        elif kind == LOAD_TO_LEA:
            code[0] = LEA
        elif kind == SUB_TO_ADD:
            code[0] = ADD
        elif kind == DIRECT_BRANCH and code[1] & REGISTER == AS_CALL:
            code[0], code[1] = ADDR32, CALL
        elif kind == DIRECT_BRANCH:
            code[0], code[1] = NOP, JMP
        elif kind in (LOAD_TO_ADDRESS, LOAD_TO_LE):
            _make_immediate(site, code)
        elif kind == DROPPED_CALL:
            copy_bytes(code + 2, b"\x66\x90", 2)  # xchg %ax, %ax
        elif kind in (GD_TO_IE, GD_TO_LE, LD_TO_LE):
            _replace_sequence(site, contents)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _before(site: SiteRef, distance: u64) -> u8:
    """A byte of the instruction that the field ends, or 0 if the section starts later."""
    return site.section.data[site.offset - distance] if site.offset >= distance else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has_base(modrm: u8) -> cython.bint:
    return modrm & 0xC0 == WITH_BASE and modrm & OPERAND != WITH_INDEX


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_based(site: SiteRef, opcode: u8) -> cython.bint:
    """Whether the instruction is `opcode offset(%base), %reg`."""
    return _before(site, 2) == opcode and _has_base(_before(site, 1))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _make_immediate(site: SiteRef, code: Bytes) -> cython.void:
    """Turn `op memory, %reg` into `op $value, %reg`, where `lea` counts as `mov`."""
    if site.relocation.type == TLS_IE and code[1] == MOV_TO_EAX:
        code[1] = 0xB8
    elif code[0] in (MOV, LEA):
        code[0], code[1] = 0xC7, 0xC0 | code[1] >> 3 & 7
    else:  # The opcode of an arithmetic instruction has its operation in the register's bits.
        code[0], code[1] = 0x81, 0xC0 | code[0] & REGISTER | code[1] >> 3 & 7


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _lea_prefix_size(site: SiteRef) -> u64:
    """The bytes before the field in `lea x(%reg), %eax` or `lea x(,%reg), %eax`, or else 0."""
    if _is_based(site, LEA):
        return 0 if _before(site, 1) & REGISTER else 2
    is_indexed: cython.bint = _before(site, 2) == 4 and _before(site, 1) & OPERAND == NO_BASE
    return 3 if is_indexed and _before(site, 3) == LEA and _before(site, 1) != 0x25 else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _got_register(site: SiteRef) -> u8:
    return (_before(site, 1) if _lea_prefix_size(site) == 2 else _before(site, 1) >> 3) & 7


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sequence_size(site: SiteRef) -> u64:
    """The size of a `lea` and of the call that the next relocation is in, or else 0."""
    prefix, end = _lea_prefix_size(site), site.offset + 4
    call = site.section.data + end
    opcode_size: u64 = site.relocation[1].offset - end
    if not prefix or opcode_size not in (1, 2) or not fits(end, opcode_size + 4, site.section.size):
        return 0
    if opcode_size == 1:
        is_call: cython.bint = call[0] == CALL
    elif call[0] == INDIRECT:
        is_call = call[1] & REGISTER == AS_CALL
    else:
        is_call = call[0] == ADDR32 and call[1] == CALL
    size: u64 = prefix + opcode_size + 8
    if size == 11 and site.relocation.type == TLS_GD and fits(end, 6, site.section.size):
        size += call[5] == NOP
    return size if is_call else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _replace_sequence(site: SiteRef, contents: Bytes) -> cython.void:
    """Write `mov %gs:0, %eax` and what adds the offset, and move the site to that offset."""
    start, size = site.offset - _lea_prefix_size(site), _sequence_size(site)
    code = contents + start
    if site.howto.type == LD_TO_LE:  # lea 0(%esi), %esi; nop ...
        copy_bytes(code, b"\x65\xa1\0\0\0\0\x8d\x74\x26\0\x90\x90\x90", size)
    else:  # lea offset(%eax), %eax; nop
        copy_bytes(code, b"\x65\xa1\0\0\0\0\x8d\x80\0\0\0\0\x90", size)
    if site.howto.type == GD_TO_IE:
        code[6], code[7] = ADD, WITH_BASE | _got_register(site)
    site.offset = start + 8


def _plt(is_pic: bool, tracks_branches: bool) -> tuple[Stub, Stub]:
    """The header and an entry. With branch tracking each has 32 bytes: an unbound slot points at
    the second half of its entry, and tracers take the header to be as long as an entry.
    """
    padding, unwind = "cc" * (20 if tracks_branches else 4), "0e08 46 0e0c "
    unwind += "5a" if tracks_branches else "4a"  # %esp + 8; after 6 bytes, %esp + 12; the rest.
    if is_pic:  # push 4(%ebx); jmp *8(%ebx)
        header = Stub("ffb3 04000000 ffa3 08000000" + padding, unwind=unwind)
    else:  # push slots+4; jmp *slots+8
        slots = (2, ABS32, "slots", 4), (8, ABS32, "slots", 8)
        header = Stub("ff35 00000000 ff25 00000000" + padding, *slots, unwind=unwind)

    # jmp *slot(%ebx) or jmp *slot; push $row; jmp header
    jump, slot = ("ffa3 00000000", PLT_SLOT_OFFSET) if is_pic else ("ff25 00000000", PLT_SLOT)
    start, lazy = 0, 0
    if tracks_branches:  # endbr32; the jump; int3 ...; endbr32; xchg %ax, %ax
        jump, start, lazy = f"f30f1efb {jump} cccccccccccc f30f1efb 6690", 4, 16
    entry = Stub(
        f"{jump} 68 00000000 e9 00000000",
        (start + 2, slot, "symbol", 0),
        (lazy + 7, PLT_ROW, "symbol", 0),
        (lazy + 12, PC32, "header", -4),
        unwind="0f0b 7404 7800 3f1a 3b2a 3224 22",  # %esp + 4 + ((%eip & 15) >= 11) * 4
    )
    return header, entry


class I386(X86):
    cpu = I386Cpu()
    relocator_class = I386Relocator
    relocations = _table()

    image_base = 0x8048000
    library_paths = (
        *system_folders(b"lib/i386-linux-gnu", b"lib32", b"lib"),
        b"=/usr/i686-linux-gnu/lib",
    )
    interpreter = b"/lib/ld-linux.so.2"
    load_types = {
        kinds.DYN_SYMBOL: cpu.pointer_type,
        kinds.DYN_COPY: 5,
        kinds.DYN_GOT: 6,
        kinds.DYN_JUMP_SLOT: 7,
        kinds.DYN_RELATIVE: cpu.relative_type,
        kinds.DYN_TP_OFFSET: 14,
        kinds.DYN_MODULE: 35,
        kinds.DYN_DTP_OFFSET: 36,
        kinds.DYN_DESCRIPTOR: 41,
        kinds.DYN_INDIRECT: 42,
    }
    descriptor_addend_word = 1

    # Version 1, "zR" and 4-byte distances. The frame is %esp + 4, with the return address below.
    plt_cie = Stub("01 7a5200 01 7c 08 01 1b 0c0404 8801", (0, PC32, "symbol", 0))
    lazy_offset = 6
    # call 1f; 1: pop %eax; add $table-1b, %eax; push %eax, to align the stack;
    # push 4(%eax); push (%eax); call *8(%eax); add $12, %esp; ret
    registration = Stub(
        "e8 00000000 58 05 02000000 50 ff7004 ff30 ff5008 83c40c c3", (7, PC32, "symbol", 2)
    )

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.relocator.has_canonical_plt = not options.position_independent
        self.plt_header, self.plt_entry = _plt(options.position_independent, False)

    def track_branches(self) -> None:
        self.plt_header, self.plt_entry = _plt(self.options.position_independent, True)
        self.lazy_offset = 16

    def retpoline_plt(self) -> tuple[Stub, Stub]:
        """Any register may hold an argument, so %eax is saved while it holds the destination."""
        is_pic = self.options.position_independent
        push, load = ("ffb3", "8b83") if is_pic else ("ff35", "8b05")
        slots = [] if is_pic else [(2, ABS32, "slots", 4), (9, ABS32, "slots", 8)]
        # push %eax; mov slot, %eax; the trap; add $4, %esp; xchg %eax, (%esp); ret
        jump = f"50 {load} 08000000 {SPECULATION_TRAP} 83c404 870424 c3"
        # push slots+4; the jump through slots+8
        header = Stub(f"{push} 04000000 {jump}" + "cc" * 16, *slots)
        # the jump; push $row; jmp header
        return header, Stub(
            f"{jump} 68 00000000 e9 00000000" + "cc" * 12,
            (3, PLT_SLOT_OFFSET if is_pic else PLT_SLOT, "symbol", 0),
            (27, PLT_ROW, "symbol", 0),
            (32, PC32, "header", -4),
        )
