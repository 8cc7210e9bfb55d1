"""RISC-V, with 32-bit or 64-bit registers, for firmware and for Linux (the RISC-V ELF psABI).

The register gp points into the small data, so that one instruction reaches any of 4 KiB of it. The
layout chooses the place by defining __global_pointer$, and start-up code loads it.
`relocations` applies relocations, `relax` shortens the code, and `attributes` merges what the
objects say of themselves.
"""

from __future__ import annotations

from fitlink.diagnostics import warning
from fitlink.model import kinds
from fitlink.model.handles import find_symbol
from fitlink.model.statements import DOT, Segment
from fitlink.targets.attributes import write_attributes
from fitlink.targets.base import Target, system_folders, uses_system_libraries
from fitlink.targets.cpus import Riscv32Cpu, Riscv64Cpu, RiscvCpu
from fitlink.targets.riscv.attributes import (
    CALLING_CONVENTION,
    COMPRESSED,
    EMBEDDED,
    TOTAL_STORE_ORDER,
    USE_OF_X3,
    VENDOR,
    abi_name,
    merge_attributes,
    merge_flags,
)
from fitlink.targets.riscv.relax import Relaxer
from fitlink.targets.riscv.relocations import (
    RiscvRelocator,
    make_plt,
    make_registration,
    make_table,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection, Statement

GLOBAL_POINTER = RiscvCpu.global_pointer
GP_REACH = 0x800
AS_GLOBAL_POINTER = 1
SHT_RISCV_ATTRIBUTES = PT_RISCV_ATTRIBUTES = 0x7000_0003
DT_RISCV_VARIANT_CC = 0x7000_0001
FEATURES = 0xC000_0000  # GNU_PROPERTY_RISCV_FEATURE_1_AND
LANDING_PADS, SHADOW_STACK = 0b101, 0b010

# The instructions that never go on to the next one, each as a mask and a value.
ENDINGS = (
    *((0xFFF, 0x06F), (0xFFF, 0x067)),  # jal and jalr, which link to x0
    *((0xE003, 0xA001), (0xF07F, 0x8002)),  # c.j, c.jr
    *((0xFFFF_FFFF, 0x3020_0073), (0xFFFF_FFFF, 0x1020_0073)),  # mret, sret
)


def _load_types(cpu: RiscvCpu) -> dict[int, int]:
    wide = cpu.word_size == 8
    return {
        kinds.DYN_SYMBOL: cpu.pointer_type,
        kinds.DYN_GOT: cpu.pointer_type,
        kinds.DYN_RELATIVE: cpu.relative_type,
        kinds.DYN_COPY: 4,
        kinds.DYN_JUMP_SLOT: 5,
        kinds.DYN_MODULE: 6 + wide,
        kinds.DYN_DTP_OFFSET: 8 + wide,
        kinds.DYN_TP_OFFSET: 10 + wide,
        kinds.DYN_DESCRIPTOR: 12,
        kinds.DYN_INDIRECT: 58,
    }


class Riscv(Target):
    relocator_class = RiscvRelocator
    relocator: RiscvRelocator

    known_flags = COMPRESSED | CALLING_CONVENTION | TOTAL_STORE_ORDER
    image_base = 0x10000
    keeps_labels = False
    short_call_reach = 2048
    got_header = 1
    slots_header = 2
    thread_block = 0
    dtp_bias = 0x800
    attributes_section = (b".riscv.attributes", SHT_RISCV_ATTRIBUTES)

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.plt_header, self.plt_entry = make_plt(self.word_size)
        self.relaxer: Relaxer | None = None
        self.may_use_gp = options.relax_gp and not options.position_independent

    @classmethod
    def is_hosted(cls, graph: Graph, options: Options) -> bool:
        """Nothing in an object says that it is for Linux, so the C library decides."""
        return options.position_independent or uses_system_libraries(graph)

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        self.flags = merge_flags(self, objects)
        self.shrinks_by = 2 if self.flags & COMPRESSED else 4
        attributes = merge_attributes(objects, self.word_size)
        self.attributes = write_attributes(VENDOR, attributes)
        self.may_use_gp &= attributes.get(USE_OF_X3, AS_GLOBAL_POINTER) == AS_GLOBAL_POINTER
        if self.relocator.dynamic:
            abi = abi_name(self.flags, self.word_size)
            self.interpreter = f"/lib/ld-linux-riscv{8 * self.word_size}-{abi}.so.1".encode()
            # The dynamic linker sets gp from this before it calls an IFUNC's resolver.
            if self.may_use_gp and (pointer := find_symbol(self.graph, GLOBAL_POINTER)):
                pointer.mark(kinds.LISTED)
        if self.flags & EMBEDDED:
            self.plt_entry = None  # It needs t3, which RVE lacks.
        if FEATURES in properties:
            properties[FEATURES] = self._keep_features(properties[FEATURES])

    def _keep_features(self, features: int) -> int:
        """A feature that we do not know may ask something of the linker, so the ABI drops it."""
        if unknown := features & ~(LANDING_PADS | SHADOW_STACK):
            message = f"the inputs' unknown features {unknown:#x} are left out of the property note"
            self.diagnostics.append(warning("unknown-property", message))
        # The PLT has no landing pads.
        may_have_plt = not (self.options.bare_metal or self.options.relocatable)
        return features & (SHADOW_STACK if may_have_plt else LANDING_PADS | SHADOW_STACK)

    def layout_extras(self) -> dict[str, list[Statement]]:
        """gp reaches all the small data, and then as much of its neighbours as it can."""
        from fitlink.script.default import family, provide, section, take

        constants = [take(b".srodata.cst%d" % size) for size in (16, 8, 4, 2)]
        constants.append(take(b".srodata .srodata.* .sdata2 .sdata2.*"))
        data, small = ("ADDR", b".data"), ("ADDR", b".sdata")
        covers_data = ("MAX", ("+", data, GP_REACH), ("-", DOT, GP_REACH))
        pointer = ("MIN", ("+", small, GP_REACH), covers_data)
        symbols: list[Statement] = [
            provide(b"__DATA_BEGIN__", data),
            provide(b"__SDATA_BEGIN__", small),
            provide(b"__BSS_END__"),
            provide(GLOBAL_POINTER, pointer),
        ]
        return {
            "after data": [section(b".sdata", *constants, *family(b".sdata", b"s").commands)],
            "before zeros": [family(b".sbss", b"sb", take(b".scommon"))],
            "after the end": [] if self.options.shared else symbols,
        }

    def may_fall_through(self, code: bytes) -> bool:
        """An instruction begins after any halfword that cannot begin a long one."""
        start = last = len(code) - 2
        while start >= 2 and code[start - 2] & 3 == 3:
            start -= 2
        instruction = int.from_bytes(code[last - (last - start) % 4 :], "little")
        return not any(instruction & mask == value for mask, value in ENDINGS)

    def keep_alignments(self, outputs: list[OutputSection]) -> None:
        from fitlink.targets.riscv.padding import Padding

        for output in outputs:
            Padding(self.graph, output, self.shrinks_by).add()

    def adjust(self, outputs: list[OutputSection]) -> bool:
        if self.relaxer is None:
            pointer = find_symbol(self.graph, GLOBAL_POINTER)
            if self.may_use_gp and pointer and pointer.defined:
                self.relocator.global_pointer = pointer.id
            self.relaxer = Relaxer(self.relocator, outputs)
        return self.relaxer.relax()

    def extra_segments(self, outputs: list[OutputSection]) -> list[Segment]:
        found = [section for section in outputs if section.type == SHT_RISCV_ATTRIBUTES]
        return [Segment(PT_RISCV_ATTRIBUTES, found[:1])] if found else []

    def dynamic_tags(self) -> list[tuple[int, int]]:
        """Lazy binding would not preserve the registers of a function that is marked."""
        return (
            [(DT_RISCV_VARIANT_CC, 0)] if self.relocator.plt_has_mark(self.cpu.symbol_marks) else []
        )


class Riscv32(Riscv):
    cpu = Riscv32Cpu()
    relocations = make_table(cpu.word_size)
    load_types = _load_types(cpu)
    registration = make_registration(cpu.word_size)
    library_paths = system_folders(b"lib")


class Riscv64(Riscv):
    cpu = Riscv64Cpu()
    relocations = make_table(cpu.word_size)
    load_types = _load_types(cpu)
    registration = make_registration(cpu.word_size)
    library_paths = (
        *system_folders(b"lib/riscv64-linux-gnu"),
        *(b"=/lib64/lp64d", b"=/usr/lib64/lp64d", b"=/lib64", b"=/usr/lib64"),
        *Riscv32.library_paths,
        b"=/usr/riscv64-linux-gnu/lib",
    )
